//! Imports inside the runtime point down this list, and so never form a circle.

use std::{collections::BTreeSet, fs, path::Path};

const LAYERS: [(&str, &str); 6] = [
    ("wiring", "main lib cli server simulated policy_files"),
    ("skins", "console webhooks mcp http grpc listener api client"),
    ("services", "engine service"),
    ("transactions", "transaction"),
    ("store", "store"),
    (
        "leaves",
        "auth keys kernel log telemetry metrics config tls reload outbound web_client \
         wording text files rpc query budget clock",
    ),
];

/// The first name of each path that starts at the crate's root, in a file that is `depth` modules deep.
fn imports(source: &str, depth: usize) -> BTreeSet<String> {
    let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = code.collect::<Vec<_>>().join(" ").replace(&"super::".repeat(depth), "crate::");
    let name = |path: &str| {
        path.trim_start()
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .next()
            .unwrap()
            .to_owned()
    };
    let mut names = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        let Some(group) = path.strip_prefix('{') else {
            names.insert(name(path));
            continue;
        };
        names.insert(name(group));
        let mut open = 1;
        for (index, mark) in group.match_indices(['{', '}', ',']) {
            match mark {
                "{" => open += 1,
                "}" if open == 1 => break,
                "}" => open -= 1,
                _ => names.extend((open == 1).then(|| name(group.split_at(index + 1).1))),
            }
        }
    }
    names.remove("");
    names
}

fn imports_under(path: &Path, depth: usize) -> BTreeSet<String> {
    if path.is_dir() {
        let inner =
            |path: &Path| imports_under(path, depth + usize::from(!path.ends_with("mod.rs")));
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| inner(&entry.unwrap().path()))
            .collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return BTreeSet::new();
    }
    imports(&fs::read_to_string(path).unwrap(), depth)
}

#[test]
fn every_module_imports_only_those_below_it() {
    let order: Vec<_> = LAYERS.iter().flat_map(|(_, modules)| modules.split_whitespace()).collect();
    let place = |module: &str| {
        order
            .iter()
            .position(|known| *known == module)
            .unwrap_or_else(|| panic!("`{module}` has no layer"))
    };
    let mut found = 0;
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        for imported in imports_under(&path, 1) {
            assert!(
                place(&imported) >= place(module),
                "`{module}` imports `{imported}`, which is above it"
            );
        }
        found += 1;
    }
    assert_eq!(found, order.len(), "the list names a module that is gone");
}

#[test]
fn the_scan_finds_each_way_to_import() {
    let source = "use crate::{a::{x, y}, b,};\n// crate::no\nfn f() { crate::c::g(super::super::d::H, super::near) }";
    assert_eq!(Vec::from_iter(imports(source, 2)), ["a", "b", "c", "d"]);
}
