# yaml-language-server: $schema=../../schemas/gate/policy.schema.json
# Support agents refund up to 50 on their own. Above that a lead approves, and above 1000 finance too.
policyId: refunds
policyVersion: "1"

scope:
  taskTypes: [refund]
  tenantRefs: [acme]
  toolRefs: [payments.refund]
commitments:
  authorityScopes: [refunds]

parameters:
  amount: { type: decimal, min: 0.01 }
  currency: { type: string, oneOf: [EUR] }
  iban: { type: string, redact: hash, rule: hash-bank-details }
  customerName: { type: string, optional: true, redact: omit, rule: omit-personal-data }
redaction:
  rules: [hash-bank-details, omit-personal-data]

inputs:
  size:
    from: parameter
    parameter: amount
    bands:
      - { name: petty, upTo: 50 }
      - { name: ordinary, upTo: 1000 }
      - { name: large, upTo: 20000 }
      - { name: excessive }
  role: { from: role, oneOf: [support] }

rules:
  - id: petty
    when: context.size == "petty"
    decision: allow
    reasonCodes: [petty-amount]
  - id: lead-approves
    when: '["ordinary", "large"].contains(context.size)'
    decision: approval-required
    reasonCodes: [above-petty-amount]
    requiredApprovals:
      - { role: support-lead, count: 1, separationOfDuties: true }
  - id: finance-approves-too
    when: context.size == "large"
    decision: approval-required
    reasonCodes: [large-amount]
    requiredApprovals:
      - { role: finance, count: 1, separationOfDuties: true }
  - id: excessive
    when: context.size == "excessive"
    decision: deny
    reasonCodes: [excessive-amount]

expiresAfterSeconds: 1800
onAbstain: review
overridePolicy: { allowed: true, authorityRefs: ["role:controller"], requiresReason: true }
reviewPath: { available: true, destination: "queue:finance-audit", slaSeconds: 172800 }
reviewerRoles: [auditor]
evidence:
  recordDecision: true
  requiredFields: [decisionId, reasonCodes, approverRef, decisionUtc]

tests:
  - name: 50 needs nobody
    roles: [support]
    parameters: { amount: 50, currency: EUR, iban: XX00TEST }
    expect: allow
  - name: a cent more needs a lead
    roles: [support]
    parameters: { amount: 50.01, currency: EUR, iban: XX00TEST }
    expect: approval-required
  - name: a large refund needs approval
    roles: [support]
    parameters: { amount: 20000, currency: EUR, iban: XX00TEST }
    expect: approval-required
  - name: more is denied
    roles: [support]
    parameters: { amount: 20000.01, currency: EUR, iban: XX00TEST }
    expect: deny
  - name: only support asks for refunds
    roles: [marketing]
    parameters: { amount: 1, currency: EUR, iban: XX00TEST }
    expect: abstain
