//! What `macp doctor` has found, and how it is printed.

use std::io;

use serde::Serialize;

use crate::cli::output;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    Ok,
    /// It is not configured, or depends on something that has failed.
    Skipped,
    /// The server would start and work, but someone should look.
    Warning,
    Failed,
}

#[derive(Serialize)]
pub(super) struct Finding {
    check: String,
    pub(super) verdict: Verdict,
    detail: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    remedy: &'static str,
}

/// The name of a check, and what to do if it fails.
pub(super) struct Check {
    name: String,
    remedy: &'static str,
}

impl Check {
    pub(super) fn new(name: impl Into<String>, remedy: &'static str) -> Self {
        Self { name: name.into(), remedy }
    }

    pub(super) fn ok(&self, detail: impl Into<String>) -> Finding {
        self.found(Verdict::Ok, detail.into(), "")
    }

    pub(super) fn skipped(&self, reason: &str) -> Finding {
        self.found(Verdict::Skipped, reason.to_owned(), "")
    }

    pub(super) fn warning(&self, detail: impl Into<String>, remedy: &'static str) -> Finding {
        self.found(Verdict::Warning, detail.into(), remedy)
    }

    pub(super) fn failed(&self, error: &anyhow::Error) -> Finding {
        self.found(Verdict::Failed, format!("{error:#}"), self.remedy)
    }

    pub(super) fn judge(&self, outcome: anyhow::Result<impl Into<String>>) -> Finding {
        outcome.map_or_else(|error| self.failed(&error), |detail| self.ok(detail))
    }

    fn found(&self, verdict: Verdict, detail: String, remedy: &'static str) -> Finding {
        Finding { check: self.name.clone(), verdict, detail, remedy }
    }
}

pub(super) fn print(findings: &[Finding]) -> io::Result<()> {
    let width = findings.iter().map(|finding| finding.check.len()).max().unwrap_or(0);
    for Finding { check, verdict, detail, remedy } in findings {
        let word = match verdict {
            Verdict::Ok => "ok",
            Verdict::Skipped => "skipped",
            Verdict::Warning => "warning",
            Verdict::Failed => "FAILED",
        };
        let remedy = Some(format!("remedy: {remedy}")).filter(|_| !remedy.is_empty());
        let mut lead = format!("{word:7}  {check:width$}");
        for line in detail.lines().chain(remedy.as_deref()) {
            output::line(format!("{lead}  {line}"))?;
            lead = " ".repeat(lead.len());
        }
    }
    Ok(())
}
