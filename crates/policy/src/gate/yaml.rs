//! YAML as JSON, with the exact numbers and single meanings that [`json::parse_exact`] insists on.
//!
//! Libraries that deserialize YAML round a long number without a word, so this reads the parser's
//! events, which still have the number's spelling.

use std::collections::HashMap;

use macp_types::{Pointer, Problem, json};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

/// What a value counts for in a document's size, beyond its text.
const NODE_BYTES: usize = 2;

/// Reads one document of YAML 1.2. Numbers are spelled as in JSON; `0x10` is a string.
///
/// Aliases may expand it to `max_bytes`, and no further.
pub(super) fn parse(text: &str, max_bytes: usize) -> Result<Value, Problem> {
    let mut reader = Reader {
        events: Events::of(text),
        path: Vec::new(),
        anchors: HashMap::new(),
        bytes_left: max_bytes,
    };
    reader.document().map_err(|fault| {
        let path = reader.path.iter().fold(Pointer::default(), |path, step| path.join(step));
        Problem::new(path, format!("{fault} (line {})", reader.events.line))
    })
}

/// The line of YAML or JSON text that `path` points at, or else that of the nearest thing around it.
pub fn line_of(text: &str, path: &Pointer) -> usize {
    let (mut events, mut line) = (Events::of(text), 1);
    let mut descend = || {
        let mut node = events.next()?;
        for step in path.steps() {
            let is_list = matches!(node, Event::SequenceStart(..));
            if !is_list && !matches!(node, Event::MappingStart(..)) {
                break;
            }
            for index in 0_usize.. {
                node = events.next()?;
                let (begins, found) = (
                    events.line,
                    match &node {
                        Event::SequenceEnd | Event::MappingEnd => return Ok(()),
                        Event::Scalar(key, ..) if !is_list => *key == step,
                        _ => is_list && index.to_string() == step,
                    },
                );
                if !is_list {
                    node = events.next()?;
                }
                if found {
                    line = begins;
                    break;
                }
                events.skip(&node)?;
            }
        }
        Ok::<_, String>(())
    };
    if descend().is_ok() { line } else { events.line }
}

struct Events<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Where the last event, or error, is.
    line: usize,
}

impl<'a> Events<'a> {
    fn of(text: &'a str) -> Self {
        Self { parser: Parser::new_from_str(text.trim_start_matches('\u{feff}')), line: 1 }
    }

    /// The next event that is not just the edge of a document.
    fn next(&mut self) -> Result<Event<'a>, String> {
        loop {
            match self.parser.next_event().transpose() {
                Ok(Some((
                    Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd,
                    _,
                ))) => {}
                Ok(Some((event, span))) => {
                    self.line = span.start.line();
                    return Ok(event);
                }
                Ok(None) => return Err("ends too soon".into()),
                Err(error) => {
                    self.line = error.marker().line();
                    return Err(format!("is not YAML: {}", error.info()));
                }
            }
        }
    }

    /// Passes over the value that begins with `first`.
    fn skip(&mut self, first: &Event<'_>) -> Result<(), String> {
        let nesting = |event: &Event<'_>| match event {
            Event::SequenceStart(..) | Event::MappingStart(..) => 1,
            Event::SequenceEnd | Event::MappingEnd => -1,
            _ => 0,
        };
        let mut depth = nesting(first);
        while depth > 0 {
            depth += nesting(&self.next()?);
        }
        Ok(())
    }
}

struct Reader<'a> {
    events: Events<'a>,
    /// After a failure, it leads to the fault.
    path: Vec<String>,
    /// Each with its size.
    anchors: HashMap<usize, (Value, usize)>,
    bytes_left: usize,
}

impl Reader<'_> {
    fn document(&mut self) -> Result<Value, String> {
        let first = self.events.next()?;
        let value = self.value(first)?;
        loop {
            match self.events.next()? {
                Event::StreamEnd => return Ok(value),
                // A last `---` begins an empty document.
                Event::Scalar(text, ScalarStyle::Plain, ..) if text.is_empty() || text == "~" => {}
                _ => return Err("holds more than one document".into()),
            }
        }
    }

    fn value(&mut self, first: Event<'_>) -> Result<Value, String> {
        let before = self.bytes_left;
        self.spend(NODE_BYTES)?;
        let (value, anchor) = match first {
            Event::Scalar(.., Some(_))
            | Event::SequenceStart(_, Some(_))
            | Event::MappingStart(_, Some(_)) => {
                return Err(
                    "has a tag; if it is text that starts with `!`, put it in quotes".into()
                );
            }
            Event::Scalar(text, style, anchor, None) => {
                self.spend(text.len())?;
                (if style == ScalarStyle::Plain { plain(&text)? } else { text.into() }, anchor)
            }
            Event::SequenceStart(anchor, None) => (self.list()?, anchor),
            Event::MappingStart(anchor, None) => (self.object()?, anchor),
            Event::Alias(anchor) => (self.alias(anchor)?, 0),
            _ => return Err("is empty".into()),
        };
        if anchor != 0 {
            let bytes = before - self.bytes_left;
            self.anchors.insert(anchor, (value.clone(), bytes));
        }
        Ok(value)
    }

    fn alias(&mut self, anchor: usize) -> Result<Value, String> {
        let (value, bytes) =
            self.anchors.get(&anchor).cloned().ok_or("is an alias of what holds it")?;
        self.spend(bytes)?;
        self.fit(depth(&value))?;
        Ok(value)
    }

    fn list(&mut self) -> Result<Value, String> {
        self.fit(1)?;
        let mut items = Vec::new();
        loop {
            let first = self.events.next()?;
            if first == Event::SequenceEnd {
                return Ok(items.into());
            }
            self.path.push(items.len().to_string());
            items.push(self.value(first)?);
            self.path.pop();
        }
    }

    fn object(&mut self) -> Result<Value, String> {
        self.fit(1)?;
        let mut members = Map::new();
        loop {
            let key = match self.events.next()? {
                Event::MappingEnd => return Ok(members.into()),
                Event::Scalar(key, ScalarStyle::Plain, ..) if key == "<<" => {
                    return Err(
                        "has a merge key, which YAML 1.2 lacks; write the members out".into()
                    );
                }
                Event::Scalar(key, _, _, None) => key.into_owned(),
                _ => return Err("has a key that is not plain text".into()),
            };
            self.spend(key.len())?;
            self.path.push(key.clone());
            if members.contains_key(&key) {
                return Err("is a repeated key".into());
            }
            let first = self.events.next()?;
            members.insert(key, self.value(first)?);
            self.path.pop();
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes_left =
            self.bytes_left.checked_sub(bytes).ok_or("takes the document past its size limit")?;
        Ok(())
    }

    fn fit(&self, levels: usize) -> Result<(), String> {
        if self.path.len() + levels > json::EXACT_DEPTH {
            return Err(format!("is nested deeper than {} levels", json::EXACT_DEPTH));
        }
        Ok(())
    }
}

fn plain(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => json::exact_number(text).transpose()?.map_or_else(|| text.into(), Value::Number),
    })
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
