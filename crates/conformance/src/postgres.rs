//! A throwaway PostgreSQL cluster on loopback.

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// It syncs as a real one does. Dropping it stops and removes it.
pub struct Postgres {
    programs: PathBuf,
    folder: TempDir,
    port: u16,
    user: Option<u32>,
}

impl Postgres {
    /// The folder of PostgreSQL's server programs: on the `PATH`, or where Debian keeps them.
    pub fn programs() -> anyhow::Result<PathBuf> {
        let debian = fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path().join("bin"));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut folders = std::env::split_paths(&path).chain(debian);
        // It may be a link, with no other programs beside it.
        let initdb = folders.find_map(|folder| folder.join("initdb").canonicalize().ok());
        let found = initdb.and_then(|program| program.parent().map(Path::to_owned));
        found.context(
            "PostgreSQL's `initdb` is not on the PATH; on Debian, install the package postgresql",
        )
    }

    pub fn start() -> anyhow::Result<Self> {
        Self::start_in(&std::env::temp_dir())
    }

    pub fn start_in(parent: &Path) -> anyhow::Result<Self> {
        let folder = tempfile::tempdir_in(parent)?;
        let user = (folder.path().metadata()?.uid() == 0).then_some(NOBODY);
        chown(folder.path(), user, user)?;
        let cluster = Self { programs: Self::programs()?, folder, port: quiet_port()?, user };
        cluster.run(
            "initdb",
            &["--username=macp", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"],
        )?;
        cluster.control("start", "fast").map(|()| cluster)
    }

    pub fn url(&self) -> String {
        format!("postgres://macp@127.0.0.1:{}/postgres", self.port)
    }

    /// Stops it as a crash would.
    pub fn crash(&self) -> anyhow::Result<()> {
        self.control("stop", "immediate")
    }

    /// Starts it again, and waits until it has recovered.
    pub fn recover(&self) -> anyhow::Result<()> {
        self.control("start", "fast")
    }

    /// Restarts it so that it accepts nothing but TLS.
    pub fn insist_on_tls(&self, certificate: &str, key: &str) -> anyhow::Result<()> {
        let files = [
            ("server.crt", certificate),
            ("server.key", key),
            ("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust\n"),
            ("postgresql.auto.conf", "ssl = on\n"),
        ];
        for (name, text) in files {
            let path = self.folder.path().join("data").join(name);
            fs::write(&path, text)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
            chown(&path, self.user, self.user)?;
        }
        self.control("restart", "fast")
    }

    fn control(&self, action: &str, mode: &str) -> anyhow::Result<()> {
        let options =
            format!("-p {} -c listen_addresses=127.0.0.1 -c unix_socket_directories=", self.port);
        let outcome = self
            .run("pg_ctl", &[action, "--wait", "--log=log", "--mode", mode, "--options", &options]);
        outcome
            .with_context(|| fs::read_to_string(self.folder.path().join("log")).unwrap_or_default())
    }

    fn run(&self, program: &str, arguments: &[&str]) -> anyhow::Result<()> {
        let mut command = Command::new(self.programs.join(program));
        command
            .args(arguments)
            .current_dir(self.folder.path())
            .env_clear()
            .env("PGDATA", self.folder.path().join("data"));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        let output = command.output().with_context(|| format!("cannot run {program}"))?;
        ensure!(
            output.status.success(),
            "{program} failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.crash();
    }
}

/// A free port below those that the system hands out, so that nothing takes it during a restart.
fn quiet_port() -> anyhow::Result<u16> {
    let mut random =
        std::iter::repeat_with(|| 20_000 + uuid::Uuid::new_v4().as_fields().1 % 12_000).take(100);
    random.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).context("no port is free")
}
