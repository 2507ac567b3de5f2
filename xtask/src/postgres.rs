//! `cargo xtask postgres`.

use anyhow::ensure;
use macp_conformance::Postgres;

use crate::cargo;

/// Each test starts a throwaway cluster of its own, since several crash theirs.
pub(crate) fn run() -> anyhow::Result<()> {
    Postgres::programs()?;
    let tests = || {
        let mut command = cargo::cargo();
        command.args([
            "test",
            "--workspace",
            "--locked",
            "--features=macp-runtime/postgres-tests",
            "--test=runtime",
            "--",
            "postgres::",
        ]);
        command
    };
    // Cargo is content with a filter that matches nothing.
    ensure!(
        cargo::output(tests().arg("--list"))?.contains(": test"),
        "no test of PostgreSQL was built"
    );
    cargo::run(&mut tests())
}
