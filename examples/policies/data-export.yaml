# yaml-language-server: $schema=../../schemas/gate/policy.schema.json
# Small exports without personal data go through. Personal data never leaves the company.
policyId: data-exports
policyVersion: "1"

scope:
  taskTypes: [data-export]
  tenantRefs: [acme]
  toolRefs: [warehouse.export]
commitments:
  authorityScopes: [data-exports]

parameters:
  rows: { type: integer, min: 1 }
  hasPersonalData: { type: boolean }
  destination: { type: string, oneOf: [internal, partner] }
  ticket: { type: string, optional: true }
  uploadUrl: { type: string, redact: omit, rule: omit-credentials }
redaction:
  rules: [omit-credentials]

inputs:
  volume:
    from: parameter
    parameter: rows
    bands: [{ name: sample, upTo: 1000 }, { name: bulk }]
  personal: { from: parameter, parameter: hasPersonalData }
  destination: { from: parameter, parameter: destination }
  ticket: { from: parameter, parameter: ticket }

rules:
  - id: sample
    when: context.volume == "sample"
    decision: allow
    reasonCodes: [small-sample]
  - id: bulk
    when: context.volume == "bulk"
    decision: approval-required
    reasonCodes: [bulk-export]
    requiredApprovals:
      - { role: data-owner, count: 1, separationOfDuties: true }
  - id: personal
    when: context.personal
    decision: approval-required
    reasonCodes: [personal-data]
    requiredApprovals:
      - { role: privacy-officer, count: 1, separationOfDuties: true }
  - id: personal-stays-inside
    when: context.personal && context.destination != "internal"
    decision: deny
    reasonCodes: [personal-data-leaves-company]
  - id: partners-need-a-ticket
    when: context.destination == "partner" && !(context has ticket)
    decision: deny
    reasonCodes: [ticket-required]

expiresAfterSeconds: 14400

tests:
  - name: a sample goes through
    parameters: { rows: 1000, hasPersonalData: false, destination: internal, uploadUrl: x }
    expect: allow
  - name: personal data in bulk needs approval
    parameters: { rows: 1001, hasPersonalData: true, destination: internal, uploadUrl: x }
    expect: approval-required
  - name: a ticket does not let personal data out
    parameters: { rows: 1, hasPersonalData: true, destination: partner, ticket: T-1, uploadUrl: x }
    expect: deny
  - name: a partner needs a ticket
    parameters: { rows: 1, hasPersonalData: false, destination: partner, uploadUrl: x }
    expect: deny
