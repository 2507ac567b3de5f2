//! `macp policy draft`: a first policy for a tool server, from what that says of its tools.

mod parameters;
mod yaml;

use std::fmt::{self, Write};

use anyhow::ensure;
use macp_types::gate::TOOL_CALL;
use serde_json::Value;

use super::{
    settings::{Address, Rules},
    survey::survey,
};
use parameters::Fields;
use yaml::{comment, scalar};

/// A tool, as a caller of the gateway would be shown it.
struct Tool {
    tool_ref: String,
    digest: String,
    definition: Value,
    parameters: Fields,
    is_allowed: bool,
}

/// The policy, in YAML.
pub(crate) async fn draft(
    rules: Rules,
    address: Address,
    allows_reading: bool,
) -> anyhow::Result<String> {
    let (definitions, digests) = survey(rules.clone(), address).await?;
    let tool = |definition: Value| {
        let tool_ref = rules.tool_ref(definition.get("name")?.as_str()?);
        let is_read_only =
            definition.pointer("/annotations/readOnlyHint") == Some(&Value::Bool(true));
        let (digest, parameters) = (
            digests.get(&tool_ref)?.clone(),
            Fields::of(definition.get("inputSchema").unwrap_or(&Value::Null)),
        );
        Some(Tool {
            tool_ref,
            digest,
            definition,
            parameters,
            is_allowed: allows_reading && is_read_only,
        })
    };
    let (starred, tools): (Vec<_>, Vec<_>) =
        definitions.into_iter().filter_map(tool).partition(|tool| tool.tool_ref.contains('*'));
    ensure!(!tools.is_empty(), "the tool server has no tool that the gateway can serve");
    let mut text = String::new();
    for tool in starred {
        comment(
            &mut text,
            0,
            &format!(
                "{} is left out, since a policy cannot name a tool with `*` in its name.",
                tool.tool_ref
            ),
        )?;
    }
    write_tools(&mut text, &rules, &tools)?;
    write_rules(&mut text, &tools)?;
    Ok(text)
}

fn write_tools(out: &mut String, rules: &Rules, tools: &[Tool]) -> fmt::Result {
    writeln!(
        out,
        "# A draft for the MCP server {}. Review it, and then publish it with `macp policy publish`.",
        rules.name
    )?;
    writeln!(
        out,
        "policyId: {}\npolicyVersion: \"1\"\n",
        scalar(&format!("{}-{}", rules.tenant, rules.name))
    )?;
    writeln!(out, "# A tool that is not named here is hidden, and cannot be called.")?;
    writeln!(
        out,
        "scope:\n  taskTypes: [{TOOL_CALL}]\n  tenantRefs: [{}]\n  toolRefs:",
        scalar(&rules.tenant)
    )?;
    tools.iter().try_for_each(|tool| writeln!(out, "    - {}", scalar(&tool.tool_ref)))?;
    writeln!(
        out,
        "\n# Models read these descriptions as instructions, so read them too. Each `definition` pins one,"
    )?;
    writeln!(
        out,
        "# with its tool's schemas: once any of that changes, the tool is hidden until it is pinned again."
    )?;
    writeln!(
        out,
        "# To judge a string as a `path`, an `email` or a `url`, give it that type, and an input with `classes`."
    )?;
    writeln!(out, "tools:")?;
    for (index, tool) in tools.iter().enumerate() {
        out.extend((index > 0).then_some('\n'));
        for key in ["title", "description"] {
            comment(out, 2, tool.definition.get(key).and_then(Value::as_str).unwrap_or_default())?;
        }
        writeln!(out, "  {}:\n    definition: {}", scalar(&tool.tool_ref), tool.digest)?;
        tool.parameters.write_parameters(out, 4)?;
    }
    Ok(())
}

fn write_rules(out: &mut String, tools: &[Tool]) -> fmt::Result {
    const CLASSES: [(bool, &str, &str, &str); 2] = [
        (true, "read-only", "allow", ""),
        (
            false,
            "needs-approval",
            "approval-required",
            "    requiredApprovals: [{ role: approver, count: 1, separationOfDuties: true }]\n",
        ),
    ];
    let example = |is_allowed| tools.iter().find(|tool| tool.is_allowed == is_allowed);
    let classes: Vec<_> =
        CLASSES.iter().filter_map(|class| Some((class, example(class.0)?))).collect();
    if example(true).is_some() {
        writeln!(
            out,
            "\n# That a tool is read-only is only its server's word. Reading a secret can do harm too."
        )?;
    } else {
        writeln!(
            out,
            "\n# To let a tool run without approval, give it another value here, and a rule that allows that."
        )?;
    }
    writeln!(out, "inputs:\n  access:\n    from: tool\n    values:")?;
    for tool in tools {
        let class =
            CLASSES.iter().find(|class| class.0 == tool.is_allowed).map_or("", |class| class.1);
        writeln!(out, "      {}: {class}", scalar(&tool.tool_ref))?;
    }
    writeln!(out, "\nrules:")?;
    for ((_, name, decision, seats), _) in &classes {
        write!(
            out,
            "  - id: {name}\n    when: context.access == \"{name}\"\n    decision: {decision}\n    reasonCodes: [{name}]\n{seats}"
        )?;
    }
    writeln!(
        out,
        "\n# How long a call can wait for approval, and how long a rejection holds.\nexpiresAfterSeconds: 3600\n\ntests:"
    )?;
    for ((_, name, decision, _), tool) in &classes {
        let parameters = yaml::flow(&tool.parameters.example());
        writeln!(
            out,
            "  - name: {name}\n    toolRef: {}\n    parameters: {parameters}\n    expect: {decision}",
            scalar(&tool.tool_ref)
        )?;
    }
    Ok(())
}
