# yaml-language-server: $schema=../../schemas/gate/policy.schema.json
# A support assistant that writes mail, saves files, issues credit and restarts services.
policyId: assistant
policyVersion: "1"

scope:
  taskTypes: [assist]
  tenantRefs: [acme]
  toolRefs: [mail.send, files.save, shop.credit, ops.restart]

tools:
  mail.send:
    parameters:
      to: { type: list, of: { type: email }, min: 1, max: 20 }
      text: { type: string, redact: temporary, rule: erase-mail }
  files.save:
    parameters:
      path: { type: path }
  shop.credit:
    parameters:
      amount: { type: decimal, min: 0 }
      account:
        type: object
        fields:
          number: { type: string }
          holder: { type: string, redact: hash, rule: hash-names }
redaction:
  rules: [erase-mail, hash-names]

inputs:
  job:
    from: tool
    values: { mail.send: mail, files.save: save, shop.credit: credit, ops.restart: restart }
  readers:
    from: parameter
    parameter: to
    classes:
      - { name: staff, match: ["*@acme.example"] }
      - { name: public }
  folder:
    from: parameter
    parameter: path
    classes:
      - { name: keys, match: ["/**/*.pem"] }
      - { name: drafts, match: ["/data/drafts/**"] }
      - { name: other }
  credited:
    from: tally
    tools: [shop.credit]
    sum: amount
    by: [person]
    windowSeconds: 86400
    bands:
      - { name: modest, upTo: 100 }
      - { name: large }
  shift:
    from: time
    zone: Europe/Lisbon
    classes:
      - { name: night, hours: "22:00-06:00" }
      - { name: day }

rules:
  - id: mail
    when: context.job == "mail"
    decision: allow
    reasonCodes: [mail-to-staff]
  - id: mail-to-the-public
    when: context.readers.contains("public")
    decision: approval-required
    reasonCodes: [mail-leaves-the-company]
    requiredApprovals: [{ role: support-lead, count: 1, separationOfDuties: true }]
  - id: drafts
    when: context has folder && context.folder == "drafts"
    decision: allow
    reasonCodes: [in-drafts]
  - id: keys
    when: context has folder && context.folder == "keys"
    decision: deny
    reasonCodes: [key-file]
  - id: credit
    when: context.job == "credit"
    decision: allow
    reasonCodes: [within-budget]
  - id: much-credit
    when: context has credited && context.credited == "large"
    decision: approval-required
    reasonCodes: [over-budget]
    requiredApprovals: [{ role: finance, count: 1, separationOfDuties: true }]
  - id: restart-at-night
    when: context.job == "restart" && context.shift == "night"
    decision: allow
    reasonCodes: [quiet-hours]

expiresAfterSeconds: 7200
remindAfterSeconds: 600
deputies: { support-lead: [support-deputy] }

tests:
  - name: one public address is enough to need a lead
    toolRef: mail.send
    parameters: { to: [team@acme.example, buyer@example.com], text: Hello }
    expect: approval-required
    reasonCodes: [mail-leaves-the-company]
  - name: a draft may be saved
    toolRef: files.save
    parameters: { path: /data/drafts/reply.txt }
    expect: allow
  - name: a key may not, even among the drafts
    toolRef: files.save
    parameters: { path: /data/drafts/server.pem }
    expect: deny
  - name: a path cannot leave the drafts by dots
    toolRef: files.save
    parameters: { path: /data/drafts/../secrets }
    expect: invalid
  - name: 30 after 80 is over the budget
    toolRef: shop.credit
    parameters: { amount: 30, account: { number: "7", holder: Test } }
    tallies: { credited: 80 }
    expect: approval-required
    requiredApprovals: [{ role: finance, count: 1, separationOfDuties: true }]
  - name: in summer the night starts at 21:00 UTC
    toolRef: ops.restart
    at: "2031-08-01T21:00:00Z"
    expect: allow
