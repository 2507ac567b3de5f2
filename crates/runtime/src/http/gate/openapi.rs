//! The OpenAPI document, from the same table and types that serve the requests.

use std::collections::BTreeMap;

use macp_types::gate::{CONTRACT_VERSION, ErrorBody};
use schemars::{Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{PATH, route::Route, routes};

const JSON: &str = "application/json";
const SCHEMAS: &str = "/components/schemas";

/// Describes the gate's API in OpenAPI 3.1.
pub fn openapi() -> Value {
    openapi_under("")
}

/// `prefix` is the path under which a proxy serves this server.
pub(super) fn openapi_under(prefix: &str) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = SCHEMAS.into());
    let mut generator = settings.into_generator();
    let open = |name, summary| {
        let responses = json!({ "200": response("Done", JSON, &Schema::default()) });
        BTreeMap::from([(
            "get".to_owned(),
            json!({ "operationId": name, "summary": summary, "security": [], "responses": responses }),
        )])
    };
    let mut paths = BTreeMap::from([
        ("/keys", open("getKeys", "The public keys that sign evidence, as a JWKS")),
        ("/openapi.json", open("getOpenApi", "This document")),
    ]);
    for route in routes::all() {
        paths
            .entry(route.path)
            .or_default()
            .insert(route.method.as_str().to_lowercase(), operation(&route, &mut generator));
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "The macp gate", "version": CONTRACT_VERSION },
        "servers": [{ "url": format!("{prefix}{PATH}") }],
        "security": [{ "bearer": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } },
            "schemas": generator.take_definitions(true),
        },
    })
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let in_path =
        route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }));
    let in_query = route.query.iter().map(|(name, meaning)| json!({ "name": name, "in": "query", "description": meaning, "schema": { "type": "string" } }));
    let answer = (route.answer)(generator);
    let mut responses = BTreeMap::from([
        ("200", response("Done", route.media_type, &answer)),
        ("default", response("Refused", JSON, &generator.subschema_for::<ErrorBody>())),
    ]);
    responses.extend(route.creates.then(|| ("201", response("Made", JSON, &answer))));
    let mut operation = BTreeMap::from([
        ("operationId", json!(route.name)),
        ("summary", json!(route.summary)),
        ("parameters", in_path.chain(in_query).collect()),
        ("responses", json!(responses)),
    ]);
    if let Some((name, schema)) = &route.body {
        let mut schema = schema();
        schema.remove("$schema");
        // Its references to its own definitions now start from this document.
        let moved = schema
            .to_value()
            .to_string()
            .replace("\"#/$defs/", &format!("\"#{SCHEMAS}/{name}/$defs/"));
        generator
            .definitions_mut()
            .insert(name.clone(), serde_json::from_str(&moved).unwrap_or_default());
        let types =
            [JSON].into_iter().chain((route.path == "/policies").then_some("application/yaml"));
        let content: BTreeMap<_, _> = types
            .map(|media| (media, json!({ "schema": { "$ref": format!("#{SCHEMAS}/{name}") } })))
            .collect();
        operation.insert("requestBody", json!({ "required": true, "content": content }));
    }
    json!(operation)
}

fn response(description: &str, media_type: &str, schema: &Schema) -> Value {
    json!({ "description": description, "content": { media_type: { "schema": schema } } })
}
