//! Folders of scenarios and vectors, and the report of running them.

use std::{
    collections::BTreeMap,
    fmt, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use macp_modes::Modes;
use macp_types::json;
use serde::Deserialize;
use serde_json::Value;

use crate::{InProcess, Outcome, Run, Scenario, Target, Unverified, vectors::Vector};

/// The `*.json` files under some folders, each grouped by the folder that holds it.
#[derive(Default)]
pub struct Corpus(Vec<Case>);

struct Case {
    group: String,
    name: String,
    content: Content,
}

enum Content {
    Scenario(Box<Scenario>),
    Vector(Vector),
}

/// What became of each case, by group and name.
#[derive(Debug, Default)]
pub struct Report(pub BTreeMap<String, Vec<(String, Run)>>);

impl Corpus {
    pub fn load(folders: &[impl AsRef<Path>]) -> anyhow::Result<Self> {
        let mut corpus = Self::default();
        for folder in folders.iter().map(AsRef::as_ref) {
            let paths = json_files(folder)?;
            ensure!(!paths.is_empty(), "{} holds no *.json file", folder.display());
            for path in paths {
                let folder = path.parent().unwrap_or(folder).canonicalize()?;
                corpus.0.push(Case {
                    group: folder.file_name().unwrap_or_default().display().to_string(),
                    name: path.file_stem().unwrap_or_default().display().to_string(),
                    content: Content::read(&path).with_context(|| path.display().to_string())?,
                });
            }
        }
        Ok(corpus)
    }

    /// Runs each scenario on an engine of its own, and checks each vector.
    pub async fn run_in_process(&self, modes: &Modes) -> anyhow::Result<Report> {
        let vectors: Vec<_> = self.0.iter().filter_map(|case| case.content.vector()).collect();
        let mut report = Report::default();
        for case in &self.0 {
            let run = match &case.content {
                Content::Scenario(scenario) => {
                    scenario.run(&InProcess::new(modes.clone()).await?, modes).await
                }
                Content::Vector(vector) => {
                    let outcome = match vector.check(&vectors) {
                        Ok(()) => Outcome::Passed(Vec::new()),
                        Err(error) => Outcome::Failed(format!("{error:#}")),
                    };
                    Run { outcome, transcript: String::new() }
                }
            };
            report.add(case, run);
        }
        Ok(report)
    }

    /// Runs the scenarios against a server. Vectors say nothing about one, and are left out.
    pub async fn run(&self, target: &dyn Target, modes: &Modes) -> Report {
        let mut report = Report::default();
        for case in &self.0 {
            if let Content::Scenario(scenario) = &case.content {
                report.add(case, scenario.run(target, modes).await);
            }
        }
        report
    }
}

/// Every `*.json` file under `folder`, sorted.
pub fn json_files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?
    {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(json_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "json") {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

impl Content {
    fn read(path: &Path) -> anyhow::Result<Self> {
        let json: Value = json::parse_file(&fs::read_to_string(path)?)?;
        Ok(if json.get("messages").is_some() {
            Self::Scenario(Box::new(Scenario::from_json(json)?))
        } else {
            Self::Vector(Vector::deserialize(json)?)
        })
    }

    fn vector(&self) -> Option<&Vector> {
        if let Self::Vector(vector) = self { Some(vector) } else { None }
    }
}

impl Report {
    fn add(&mut self, case: &Case, run: Run) {
        self.0.entry(case.group.clone()).or_default().push((case.name.clone(), run));
    }

    /// Whether nothing failed, and something ran.
    pub fn is_success(&self) -> bool {
        let outcomes = || self.0.values().flatten().map(|(_, run)| &run.outcome);
        outcomes().any(|outcome| matches!(outcome, Outcome::Passed(_)))
            && !outcomes().any(|outcome| matches!(outcome, Outcome::Failed(_)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |f: &mut fmt::Formatter<'_>, group: &str, runs: &[&(String, Run)]| {
            let count = |test: &dyn Fn(&Outcome) -> bool| {
                runs.iter().filter(|run| test(&run.1.outcome)).count()
            };
            let lacking = |what| {
                count(&|outcome| matches!(outcome, Outcome::Passed(all) if all.contains(&what)))
            };
            writeln!(
                f,
                "{group:<18}{:>7}{:>8}{:>22}{:>23}{:>19}",
                count(&|outcome| matches!(outcome, Outcome::Passed(_))),
                count(&|outcome| matches!(outcome, Outcome::Failed(_))),
                count(&|outcome| *outcome == Outcome::NeedsClock),
                lacking(Unverified::ModeState),
                lacking(Unverified::Replay),
            )
        };
        writeln!(
            f,
            "{:<18} passed  failed  skipped: needs clock  unverified: mode state  unverified: replay",
            "group"
        )?;
        for (group, runs) in &self.0 {
            row(f, group, &Vec::from_iter(runs))?;
        }
        row(f, "total", &self.0.values().flatten().collect::<Vec<_>>())?;
        for (group, runs) in &self.0 {
            for (name, run) in runs {
                if let Outcome::Failed(cause) = &run.outcome {
                    writeln!(f, "FAILED {group}/{name}: {cause}")?;
                }
            }
        }
        Ok(())
    }
}
