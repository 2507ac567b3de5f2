//! The demo's MCP tool server, on stdio. It reads and writes notes in one folder, and knows nothing of the gate.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use serde_json::{Value, json};

pub(super) fn serve(folder: &Path) -> io::Result<()> {
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let Some(id) = request.get("id") else { continue };
        let result = match request.get("method").and_then(Value::as_str) {
            Some("initialize") => Some(
                json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} }, "serverInfo": { "name": "notes", "version": "1" } }),
            ),
            Some("tools/list") => Some(tools()),
            Some("tools/call") => {
                let outcome = call(folder, &request);
                let (is_error, text) =
                    (outcome.is_err(), outcome.unwrap_or_else(|error| error.to_string()));
                Some(json!({ "content": [{ "type": "text", "text": text }], "isError": is_error }))
            }
            _ => None,
        };
        let response = match result {
            Some(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            None => {
                json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "no such method" } })
            }
        };
        writeln!(io::stdout(), "{response}")?;
    }
    Ok(())
}

fn tools() -> Value {
    let text = json!({ "type": "string" });
    json!({ "tools": [
        {
            "name": "read_note",
            "description": "Reads a note.",
            "inputSchema": { "type": "object", "properties": { "name": text }, "required": ["name"] },
            "annotations": { "readOnlyHint": true },
        },
        {
            "name": "write_note",
            "description": "Writes a note, in the place of any of that name.",
            "inputSchema": { "type": "object", "properties": { "name": text, "text": text }, "required": ["name", "text"] },
        },
    ] })
}

fn call(folder: &Path, request: &Value) -> io::Result<String> {
    let text = |pointer| request.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let name = text("/params/arguments/name");
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(io::Error::other("a note's name has only letters and digits"));
    }
    match text("/params/name") {
        "read_note" => fs::read_to_string(folder.join(name)),
        "write_note" => fs::write(folder.join(name), text("/params/arguments/text"))
            .map(|()| format!("Wrote the note {name}.")),
        _ => Err(io::Error::other("no such tool")),
    }
}
