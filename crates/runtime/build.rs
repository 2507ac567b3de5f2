//! Generates the gRPC client and server. The messages themselves come from `macp-types`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let protos = protox::compile(["macp/v1/core.proto"], [macp_proto::proto_dir()])?;
    tonic_prost_build::configure()
        .extern_path(".macp.v1", "::macp_types::wire")
        .generate_default_stubs(true)
        .compile_fds(protos)?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
