//! Compiles `auction.proto` without `protoc`, into types that know their own descriptors.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    let protos = protox::compile(["auction.proto"], ["."])?;
    let mut config = prost_build::Config::new();
    for file in &protos.file {
        for message in &file.message_type {
            let name = format!("{}.{}", file.package(), message.name());
            let reflect = format!(
                "#[derive(prost_reflect::ReflectMessage)] \
                 #[prost_reflect(file_descriptor_set_bytes = \"DESCRIPTORS\", message_name = \"{name}\")]"
            );
            config.message_attribute(format!(".{name}"), reflect);
        }
    }
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), protos.encode_to_vec())?;
    config.compile_fds(protos)?;
    println!("cargo::rerun-if-changed=auction.proto");
    Ok(())
}
