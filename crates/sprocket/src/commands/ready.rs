//! `sprocket ready`: a health check for a container that has no HTTP client.

use std::time::Duration;

use anyhow::{Context, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::output;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_ANSWER_SIZE: u64 = 4 << 10;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The server's host and httpPort
    #[arg(value_name = "HOST:PORT", default_value = "127.0.0.1:10910")]
    address: String,
}

pub(super) async fn run(Arguments { address }: Arguments) -> anyhow::Result<()> {
    let remedy = || format!("cannot ask {address} for /readyz; give HOST:PORT with a running server's httpPort");
    let answer = tokio::time::timeout(PATIENCE, ask(&address)).await.with_context(remedy)?.with_context(remedy)?;
    let (head, reason) = answer.split_once("\r\n\r\n").unwrap_or_default();
    match head.split(' ').nth(1) {
        Some("200") => output::print("ready"),
        Some("503") => bail!("{address} is not ready: {}", reason.trim()),
        _ => Err(anyhow::anyhow!("something else answers there").context(remedy())),
    }
}

async fn ask(address: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(address).await?;
    // In this version the server sends no chunks, and closes the connection after its answer.
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await?;
    let mut answer = Vec::new();
    stream.take(MAX_ANSWER_SIZE).read_to_end(&mut answer).await?;
    Ok(String::from_utf8_lossy(&answer).into_owned())
}
