# yaml-language-server: $schema=../../schemas/gate/policy.schema.json
# Which model may see a task. Personal data goes only to the model that the company hosts.
policyId: model-routes
policyVersion: "1"

scope:
  taskTypes: [model-call]
  tenantRefs: ["*"]
  toolRefs: [model.external, model.hosted]

parameters:
  hasPersonalData: { type: boolean }

inputs:
  external:
    from: tool
    values: { model.external: true, model.hosted: false }
  personal: { from: parameter, parameter: hasPersonalData }

rules:
  - id: otherwise
    when: "true"
    decision: allow
    reasonCodes: [route-permitted]
  - id: personal-data-stays-inside
    when: context.external && context.personal
    decision: deny
    reasonCodes: [personal-data-leaves-company]

expiresAfterSeconds: 60

tests:
  - { name: outside, parameters: { hasPersonalData: true }, expect: deny }
  - { name: inside, toolRef: model.hosted, parameters: { hasPersonalData: true }, expect: allow }
