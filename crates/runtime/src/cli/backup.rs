use std::path::PathBuf;

use anyhow::Context;

use crate::store::SqliteStore;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A new folder, which a server can then use as its data folder
    #[arg(value_name = "DIR")]
    to: PathBuf,

    /// The folder that holds the store
    #[arg(long, env = "MACP_DATA_DIR", value_name = "DIR", default_value = ".macp-data")]
    data_dir: PathBuf,
}

pub(super) fn run(Args { to, data_dir }: &Args) -> anyhow::Result<()> {
    let bar = super::progress_bar("Copying");
    let copied = SqliteStore::back_up(data_dir, to, |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    });
    drop(bar);
    copied.with_context(|| format!("cannot back up the data folder {}", data_dir.display()))?;
    eprintln!(
        "Copied the store to {}. Its keys are not in the copy, and a server needs them too.",
        to.display()
    );
    Ok(())
}
