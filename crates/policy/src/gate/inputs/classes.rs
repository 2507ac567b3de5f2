//! Sorting text into classes, by patterns in which only `*` is special.

use std::collections::{BTreeMap, BTreeSet};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use macp_types::{
    Pointer, Problems,
    gate::{Class, ParameterType},
};

use crate::gate::parameters::comparable;

/// Matching takes time in proportion to a value's length and, at worst, to the number of these.
const MAX_STARS: usize = 8;

/// Ends every string and its patterns. Globs are made for files, and a set of them gives no match
/// for a text that ends like a folder, in `/..`.
const END: &str = "$";

pub(super) struct Classes {
    /// The last takes what fits no pattern.
    pub(super) names: Vec<String>,
    matchers: BTreeMap<ParameterType, Matcher>,
}

struct Matcher {
    globs: GlobSet,
    /// The number of each glob's class.
    classes: Vec<usize>,
}

impl Classes {
    /// For values of these types. A pattern that none of them could fit is a problem.
    pub(super) fn compile(
        classes: &[Class],
        kinds: &BTreeSet<ParameterType>,
        path: &Pointer,
        problems: &mut Problems,
    ) -> Self {
        let mut sets: BTreeMap<_, _> =
            kinds.iter().map(|kind| (*kind, (GlobSetBuilder::new(), Vec::new()))).collect();
        for (number, class) in classes.iter().enumerate() {
            for (index, pattern) in class.patterns.iter().enumerate() {
                let mut faults = Vec::new();
                for (kind, (set, numbers)) in &mut sets {
                    let added = globs(*kind, pattern).and_then(|globs| {
                        globs.iter().try_for_each(|glob| {
                            let mut builder = GlobBuilder::new(glob);
                            builder.literal_separator(*kind == ParameterType::Path);
                            let built = builder.backslash_escape(false).build();
                            set.add(
                                built
                                    .map_err(|error| format!("is no pattern: {}", error.kind()))?,
                            );
                            numbers.push(number);
                            Ok(())
                        })
                    });
                    faults.extend(added.err());
                }
                if faults.len() == sets.len()
                    && let Some(fault) = faults.pop()
                {
                    problems.add(path.join(number).join("match").join(index), fault);
                }
            }
        }
        let matchers = sets.into_iter().filter_map(|(kind, (set, classes))| {
            let globs = set.build().ok();
            problems.require(globs.is_some(), path.clone(), "have too many patterns to compile");
            Some((kind, Matcher { globs: globs?, classes }))
        });
        let names = classes.iter().map(|class| class.name.clone()).collect();
        Self { matchers: matchers.collect(), names }
    }

    /// The name of the first class that fits.
    pub(super) fn of(&self, kind: ParameterType, text: &str) -> Option<&str> {
        let (Matcher { globs, classes }, mut text) =
            (self.matchers.get(&kind)?, comparable(kind, text).ok()?);
        if kind == ParameterType::String {
            text += END;
        }
        let first = globs.matches(&*text).into_iter().min();
        match first {
            Some(glob) => self.names.get(*classes.get(glob)?),
            None => self.names.last(),
        }
        .map(String::as_str)
    }
}

/// The globs that together fit what `pattern` does.
fn globs(kind: ParameterType, pattern: &str) -> Result<Vec<String>, String> {
    let require = |holds: bool, fault: &str| holds.then_some(()).ok_or_else(|| fault.to_owned());
    require(
        pattern.matches('*').count() <= MAX_STARS,
        &format!("has more than {MAX_STARS} of `*`"),
    )?;

    match kind {
        ParameterType::Path => path_globs(pattern),
        ParameterType::Email => {
            require(
                could_fit_an_address(pattern),
                "can fit no address; write a domain as *@example.com",
            )?;
            Ok(vec![wildcard(&pattern.to_ascii_lowercase())])
        }
        ParameterType::Url => {
            require(
                could_fit_a_host(pattern),
                "can fit no host; write it in ASCII, with no scheme, port, path or braces, as in *.example.com",
            )?;
            Ok(vec![wildcard(&pattern.to_ascii_lowercase())])
        }
        _ => Ok(vec![wildcard(&[pattern, END].concat())]),
    }
}

/// Whether it becomes an address when each `*` is a letter, or when one of them holds the `@` too.
fn could_fit_an_address(pattern: &str) -> bool {
    let with_at = pattern.match_indices('*').filter_map(|(at, _)| {
        pattern.split_at_checked(at).map(|(before, rest)| format!("{before}a@{rest}"))
    });
    let mut samples = with_at.chain([pattern.to_owned()]);
    samples.any(|sample| comparable(ParameterType::Email, &sample.replace('*', "a")).is_ok())
}

fn could_fit_a_host(pattern: &str) -> bool {
    let is_host = |host: &str| {
        comparable(ParameterType::Url, &format!("http://{host}"))
            .is_ok_and(|read| read.eq_ignore_ascii_case(host))
    };
    // A `*` may stand for part of a name, or for the rest of an IP address.
    let fillings = ["a", "1", "1.1", "1.1.1", ":1]", "1]", "]"];
    fillings.iter().any(|filling| is_host(&pattern.replace('*', filling)))
}

fn path_globs(pattern: &str) -> Result<Vec<String>, String> {
    let rooted = if pattern == "**" || pattern.starts_with("**/") { "/" } else { "" };
    let rooted = [rooted, pattern].concat();
    if comparable(ParameterType::Path, &rooted)? != rooted {
        return Err("can fit no path, since repeated and final slashes are dropped".to_owned());
    }
    let mut segments = Vec::new();
    for segment in rooted.split('/').skip(1) {
        match segment {
            "**" if segments.last().is_some_and(|last| last == "**") => {}
            "**" => segments.push(segment.to_owned()),
            _ if segment.contains("**") => return Err("must have `**` as a whole segment".into()),
            _ => segments.push(wildcard(segment)),
        }
    }
    let whole = format!("/{}", segments.join("/"));
    // A glob's final `**` takes at least one segment, and a pattern's may take none.
    let folder = whole.strip_suffix("/**").filter(|folder| !folder.is_empty()).map(String::from);
    Ok(folder.into_iter().chain([whole]).collect())
}

/// A glob in which each run of `*` is one, and all else stands for itself.
fn wildcard(pattern: &str) -> String {
    let mut glob = String::new();
    for (number, literal) in pattern.split('*').enumerate() {
        if number > 0 && !glob.ends_with('*') {
            glob.push('*');
        }
        glob += &globset::escape(literal);
    }
    glob
}
