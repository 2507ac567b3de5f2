//! The whole `macp` command, with one more mode.

fn main() -> std::process::ExitCode {
    macp_runtime::cli::main(macp_modes::Modes::built_in().with::<auction::Auction>())
}
