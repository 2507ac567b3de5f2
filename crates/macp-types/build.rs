//! Compiles the protocol's own `.proto` files, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const MODES: [&str; 6] = ["decision", "proposal", "task", "handoff", "quorum", "multi_round"];

fn main() -> Result<(), Box<dyn Error>> {
    let modes = MODES.map(|mode| format!("macp/modes/{mode}/v1/{mode}.proto"));
    let files = ["macp/v1/core.proto".to_owned()].into_iter().chain(modes);
    let mut protos = protox::compile(files, [macp_proto::proto_dir()])?;

    let mut config = prost_build::Config::new();
    // Sorted maps make encoding deterministic.
    config.btree_map(["."]);
    for file in &protos.file {
        for message in &file.message_type {
            let name = format!("{}.{}", file.package(), message.name());
            let reflect = format!(
                "#[derive(prost_reflect::ReflectMessage)] \
                 #[prost_reflect(descriptor_pool = \"crate::wire::PROTOS\", message_name = \"{name}\")]"
            );
            config.message_attribute(format!(".{name}"), reflect);
        }
    }
    config.compile_fds(protos.clone())?;

    for file in &mut protos.file {
        file.source_code_info = None;
    }
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("protos.bin"), protos.encode_to_vec())?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
