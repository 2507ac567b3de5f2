//! The `macp` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    macp_runtime::cli::main(macp_modes::Modes::built_in())
}
