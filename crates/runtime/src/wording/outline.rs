//! A policy with one line for each value, with its whole path, so that a changed line explains itself.

use serde_json::Value;

/// Members are sorted, since their order means nothing.
pub(crate) fn outline(document: Option<&Value>) -> String {
    let mut lines = String::new();
    walk("", document.unwrap_or(&Value::Null), &mut lines);
    lines
}

fn walk(path: &str, value: &Value, lines: &mut String) {
    match value {
        Value::Object(members) if !members.is_empty() => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(name, _)| *name);
            for (name, value) in members {
                let dot = if path.is_empty() { "" } else { "." };
                walk(&format!("{path}{dot}{}", name.escape_debug()), value, lines);
            }
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            for (number, item) in (1..).zip(items) {
                let name = ["id", "name", "role"].iter().find_map(|key| item.get(key)?.as_str());
                let name =
                    name.map_or_else(|| number.to_string(), |text| text.escape_debug().to_string());
                walk(&format!("{path}[{name}]"), item, lines);
            }
        }
        Value::String(text) if !text.contains('\n') && text.contains('"') => {
            lines.extend([path, " = ", text, "\n"])
        }
        _ => lines.extend([path, " = ", &value.to_string(), "\n"]),
    }
}
