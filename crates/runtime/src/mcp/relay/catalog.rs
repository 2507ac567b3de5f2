//! The tools' definitions, and which of them a caller is shown.

use std::collections::BTreeSet;

use macp_types::{
    Timestamp,
    gate::{CoveredTools, ToolOffer, tool_digest},
    json,
};
use serde_json::{Map, Value};

use super::{CallResult, Exchange, Failure, OwnRequest, Question, Relay, wording};
use crate::mcp::wire::{Message, Method, Object, Raw, RpcError, check_spelling, headers::Marks};

/// No server has to announce a change, so definitions are read again once they are this old.
const FRESH_MS: i64 = 60_000;
/// And sooner for a call of a tool that they lack.
const FRESH_FOR_UNKNOWN_MS: i64 = 1000;
/// Of all pages together.
const MAX_BYTES: usize = 4 * 1024 * 1024;
const MAX_PAGES: usize = 1000;
/// The longest `toolRef` that the gate takes.
const MAX_TOOL_REF_CHARS: usize = 256;
const TOOL_KEYS: &[&str] =
    &["name", "title", "description", "inputSchema", "outputSchema", "annotations", "execution"];

#[derive(Default)]
pub(super) struct Catalog {
    current: Option<Edition>,
    /// It is being read.
    next: Option<Edition>,
}

struct Edition {
    tools: Vec<Tool>,
    /// The relay's number and the time when its first page was asked for.
    began: (u64, Timestamp),
    /// The server has announced a change since.
    is_outdated: bool,
    pages: usize,
    bytes: usize,
}

pub(super) struct Tool {
    name: String,
    definition: Object,
    pub(super) digest: String,
    pub(super) marks: Marks,
}

impl Tool {
    /// Nothing for one that cannot be called, or that a client could read otherwise than its pin does.
    fn new(text: &Raw) -> Option<Self> {
        let (parsed, definition): (Map<String, Value>, Object) =
            (json::parse(text.get()).ok()?, serde_json::from_str(text.get()).ok()?);
        check_spelling(&definition, TOOL_KEYS).ok()?;
        let needs_tasks = definition
            .object("execution")
            .read::<String>("taskSupport")
            .is_some_and(|support| support == "required");
        let marks = Marks::of(parsed.get("inputSchema").unwrap_or(&Value::Null))
            .filter(|_| !needs_tasks)?;
        Some(Self {
            name: definition.read("name")?,
            digest: tool_digest(&parsed),
            definition,
            marks,
        })
    }
}

impl Catalog {
    pub(super) fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools().find(|tool| tool.name == name)
    }

    fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.current.iter().flat_map(|edition| &edition.tools)
    }

    pub(super) fn outdate(&mut self) {
        self.current
            .iter_mut()
            .chain(&mut self.next)
            .for_each(|edition| edition.is_outdated = true);
    }
}

impl Relay {
    pub(super) fn has_definitions_for(&self, exchange: &Exchange) -> bool {
        let Some(Edition { began: (number, at), is_outdated, .. }) = self.catalog.current else {
            return false;
        };
        let is_unknown =
            exchange.call.as_ref().is_some_and(|call| self.catalog.tool(&call.tool).is_none());
        let fresh_ms = if is_unknown { FRESH_FOR_UNKNOWN_MS } else { FRESH_MS };
        // Without the first, a server that always announces a change would never be called.
        number > exchange.since || (!is_outdated && self.now.since(at) < fresh_ms)
    }

    pub(super) fn read_definitions(&mut self) {
        if self.catalog.next.is_none() {
            let began = (self.next_number(), self.now);
            self.catalog.next =
                Some(Edition { tools: Vec::new(), began, is_outdated: false, pages: 0, bytes: 0 });
            self.send_own(
                OwnRequest::ReadTools,
                Method::ListTools,
                Object::default(),
                self.own_request_ms(),
            );
        }
    }

    pub(super) fn on_page_of_tools(&mut self, answer: Result<Message, Failure>) {
        let Some(mut edition) = self.catalog.next.take() else { return };
        match answer.and_then(|answer| edition.add_page(&answer)) {
            Ok(Some(cursor)) => {
                self.catalog.next = Some(edition);
                self.send_own(
                    OwnRequest::ReadTools,
                    Method::ListTools,
                    Object::default().with("cursor", &cursor),
                    self.own_request_ms(),
                );
            }
            Ok(None) => {
                // Of two tools with one name, nobody knows which would run.
                let mut seen = BTreeSet::new();
                let mut hidden: BTreeSet<_> = edition
                    .tools
                    .iter()
                    .filter(|tool| !seen.insert(&tool.name))
                    .map(|tool| tool.name.clone())
                    .collect();
                hidden.insert(self.resume_tool_name());
                let fits = |tool: &Tool| {
                    self.setting.rules.tool_ref(&tool.name).chars().count() <= MAX_TOOL_REF_CHARS
                };
                edition.tools.retain(|tool| !hidden.contains(&tool.name) && fits(tool));
                self.catalog.current = Some(edition);
                self.wake();
            }
            Err(failure) => {
                let needs_tools = |exchange: &Exchange| {
                    exchange.awaits_server()
                        && matches!(exchange.method, Method::ListTools | Method::CallTool)
                };
                for exchange in self.take_all(needs_tools) {
                    self.give_up(exchange, &failure);
                }
            }
        }
    }

    pub(super) fn ask_which_tools(&mut self, mut exchange: Exchange) {
        if exchange.request.params.read::<String>("cursor").is_some_and(|cursor| !cursor.is_empty())
        {
            return self.refuse(
                exchange,
                &RpcError::params(
                    "the gateway lists all tools on one page, and gives out no `cursor`",
                ),
                CallResult::Invalid,
            );
        }
        let rules = &self.setting.rules;
        let digests =
            self.catalog.tools().map(|tool| (rules.tool_ref(&tool.name), tool.digest.clone()));
        let offer = ToolOffer::new(rules.tenant.clone(), digests.collect());
        exchange.edition = self.catalog.current.as_ref().map_or(0, |edition| edition.began.0);
        self.ask(exchange, Question::Cover(offer));
    }

    pub(super) fn list_tools(&mut self, exchange: Exchange, covered: &CoveredTools) {
        // The gate has judged other definitions than those that would be shown.
        if self.catalog.current.as_ref().is_none_or(|edition| edition.began.0 != exchange.edition) {
            return self.start(exchange);
        }
        let is_covered =
            |tool: &&Tool| covered.tool_refs.contains(&self.setting.rules.tool_ref(&tool.name));
        let mut tools: Vec<_> = self
            .catalog
            .tools()
            .filter(is_covered)
            .map(|tool| self.adapt_tool(tool.definition.clone()))
            .collect();
        tools.extend(
            covered.may_need_approval.then(|| wording::resume_tool(&self.resume_tool_name())),
        );
        self.reply(exchange, Object::default().with("tools", &tools));
    }
}

impl Edition {
    /// Gives the cursor of the next page, if there is one.
    fn add_page(&mut self, answer: &Message) -> Result<Option<String>, Failure> {
        // Such a server has only resources or prompts.
        if answer.error_code() == Some(RpcError::NO_METHOD) {
            return Ok(None);
        }
        let result = answer.rest.object("result");
        let tools: Vec<Raw> = result
            .read("tools")
            .ok_or_else(|| Failure::not_run("the tool server does not list its tools"))?;
        self.pages += 1;
        self.bytes += tools.iter().map(|tool| tool.get().len()).sum::<usize>();
        if self.bytes > MAX_BYTES
            || self.pages > MAX_PAGES
            || self.tools.len() + tools.len() > ToolOffer::MAX_TOOLS
        {
            return Err(Failure::not_run(format!(
                "the tool server lists more than {} tools, {MAX_PAGES} pages or {MAX_BYTES} bytes",
                ToolOffer::MAX_TOOLS
            )));
        }
        self.tools.extend(tools.iter().filter_map(Tool::new));
        Ok(result.read::<String>("nextCursor").filter(|cursor| !cursor.is_empty()))
    }
}
