# yaml-language-server: $schema=../../schemas/gate/policy.schema.json
# Staging is free. Production takes two engineers, and a database owner too if the schema changes.
# An incident commander may override a refusal, which is then reviewed within a day.
policyId: deploys
policyVersion: "1"

scope:
  taskTypes: [deploy]
  tenantRefs: ["*"]
  toolRefs: [rollout.staging, rollout.production]
commitments:
  authorityScopes: [deploys]

parameters:
  imageDigest: { type: string }
  trafficPercent: { type: integer, min: 1, max: 100 }
  migratesSchema: { type: boolean }
  settings: { type: json, optional: true }

inputs:
  environment:
    from: tool
    values: { rollout.staging: staging, rollout.production: production }
  trafficPercent: { from: parameter, parameter: trafficPercent }
  migratesSchema: { from: parameter, parameter: migratesSchema }
  role: { from: role, oneOf: [release-agent] }

rules:
  - id: staging
    when: context.environment == "staging"
    decision: allow
    reasonCodes: [not-production]
  - id: production
    when: context.environment == "production"
    decision: approval-required
    reasonCodes: [production-change]
    requiredApprovals:
      - { role: engineer, count: 2, separationOfDuties: true }
  - id: migration
    when: context.environment == "production" && context.migratesSchema
    decision: approval-required
    reasonCodes: [schema-change]
    requiredApprovals:
      - { role: database-owner, count: 1, separationOfDuties: true }
  - id: migration-needs-a-canary
    when: context.environment == "production" && context.migratesSchema && context.trafficPercent > 10
    decision: deny
    reasonCodes: [canary-required]

expiresAfterSeconds: 3600
overridePolicy: { allowed: true, authorityRefs: ["role:incident-commander"], requiresReason: true }
reviewPath: { available: true, destination: "queue:change-review", slaSeconds: 86400 }
reviewerRoles: [change-reviewer]

tests:
  - name: staging needs nobody
    roles: [release-agent]
    parameters: { imageDigest: "sha256:00", trafficPercent: 100, migratesSchema: true }
    expect: allow
  - name: a canary with a migration needs approval
    toolRef: rollout.production
    roles: [release-agent]
    parameters: { imageDigest: "sha256:00", trafficPercent: 10, migratesSchema: true }
    expect: approval-required
  - name: a migration cannot go to everyone at once
    toolRef: rollout.production
    roles: [release-agent]
    parameters: { imageDigest: "sha256:00", trafficPercent: 11, migratesSchema: true }
    expect: deny
