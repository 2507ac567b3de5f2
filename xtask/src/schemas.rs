//! Keeps `schemas/` and the reference pages equal to what the source generates.

use std::{collections::BTreeMap, fs};

use anyhow::ensure;
use macp_conformance::{Scenario, corpus::json_files};
use macp_types::schema;

pub(crate) fn run(check: bool) -> anyhow::Result<()> {
    let folder = crate::cargo::root().join("schemas");
    let mut wanted = BTreeMap::new();
    for (stem, schema) in
        schema::all().into_iter().chain([("scenario".into(), schema::for_type::<Scenario>())])
    {
        let mut json = schema.to_value();
        jsonschema::meta::validate(&json)
            .map_err(|error| anyhow::anyhow!("{stem} is not a schema: {error}"))?;
        json.sort_all_objects();
        wanted.insert(folder.join(format!("{stem}.schema.json")), format!("{json:#}\n"));
    }

    let mut openapi = macp_runtime::openapi();
    openapi.sort_all_objects();
    wanted.insert(folder.join("gate/openapi.json"), format!("{openapi:#}\n"));
    let docs = crate::cargo::root().join("docs");
    wanted.insert(docs.join("configuration.md"), crate::reference::configuration()?);
    wanted.insert(docs.join("errors.md"), crate::reference::errors()?);

    let mut stale = Vec::new();
    for path in json_files(&folder)?.into_iter().filter(|path| !wanted.contains_key(path)) {
        if !check {
            fs::remove_file(&path)?;
        }
        stale.push(path);
    }
    for (path, text) in wanted {
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            if !check {
                fs::create_dir_all(path.parent().unwrap_or(&folder))?;
                fs::write(&path, text)?;
            }
            stale.push(path);
        }
    }
    ensure!(!check || stale.is_empty(), "run `cargo xtask schemas` to renew {stale:#?}");
    Ok(())
}
