//! Sends a run's commits and its output files to the host.

use std::path::Path;

use anyhow::{Context, Result};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::protocol::message::Checkout;
use crate::protocol::{OUTPUT_DIR, frame};
use crate::{files, git};

/// Sends the objects that `head` has and the host's repo lacks.
pub async fn pack(
    checkout: &Checkout,
    head: &str,
    to_host: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    let mut git = git::start(&[
        "pack-objects",
        "--quiet",
        "--revs",
        "--delta-base-offset",
        "--stdout",
    ])?;
    let revisions = format!("{head}\n^{}\n^{}\n", checkout.start, checkout.trunk);
    let mut stdin = git.stdin.take().context("git has no stdin")?;
    stdin.write_all(revisions.as_bytes()).await?;
    drop(stdin);

    let mut stdout = git.stdout.take().context("git has no stdout")?;
    let copied = tokio::io::copy(&mut stdout, to_host).await;
    // If the host has stopped reading, this is what ends git.
    drop(stdout);
    git::wait_for_text(git, "pack-objects").await?;
    copied?;
    Ok(())
}

/// Sends the path, the size and the bytes of each plain file in the output folder, and then `None`.
pub async fn output(to_host: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
    let folder = Path::new(OUTPUT_DIR);
    if files::is_folder(folder) {
        for path in files::plain_files_under(folder) {
            files::make_readable(&path);
            let mut file = tokio::fs::File::open(&path).await?;
            let name = path.strip_prefix(folder)?.to_string_lossy();
            let size = file.metadata().await?.len();
            frame::send(to_host, &Some((name, size))).await?;
            tokio::io::copy(&mut file, to_host).await?;
        }
    }
    frame::send(to_host, &None::<()>).await?;
    Ok(())
}
