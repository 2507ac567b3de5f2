use std::path::PathBuf;

use anyhow::ensure;
use macp_conformance::{
    Remote, SCENARIOS, ServerProcess,
    corpus::{Corpus, Report},
};
use macp_modes::Modes;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder of scenarios and vectors [default: this project's scenarios]
    #[arg(long, value_name = "DIR")]
    corpus: Vec<PathBuf>,

    /// A running server in dev mode, such as `http://127.0.0.1:50051` [default: an engine in this
    /// process, then a fresh build of macp]
    #[arg(long, value_name = "URL")]
    target: Option<String>,

    /// The target speaks the HTTP binding, and not gRPC
    #[arg(long, requires = "target")]
    http: bool,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let corpus = if args.corpus.is_empty() {
        Corpus::load(&[SCENARIOS])
    } else {
        Corpus::load(&args.corpus)
    }?;
    let modes = Modes::built_in();
    let mut passed = true;
    let mut show = |title: &str, report: Report| {
        println!("{title}\n{report}");
        passed &= report.is_success();
    };
    if let Some(url) = &args.target {
        let remote =
            if args.http { Remote::http(url, &modes)? } else { Remote::connect(url).await? };
        show(url, corpus.run(&remote, &modes).await);
    } else {
        show("In process", corpus.run_in_process(&modes).await?);
        let data = tempfile::tempdir()?;
        let server = ServerProcess::start(&mut ServerProcess::command(
            crate::cargo::build_macp()?,
            data.path(),
        ))?;
        show("Over gRPC", corpus.run(&Remote::connect(&server.grpc_url()).await?, &modes).await);
        show("Over HTTP", corpus.run(&Remote::http(&server.http_url(), &modes)?, &modes).await);
    }
    ensure!(passed, "a case failed, or none could run");
    Ok(())
}
