//! Helps the host to hold a workspace's services to `workspace.disk`.
//!
//! What they write is outside the workspace, but on the same file system as its clone.

use std::collections::HashSet;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::io::AsyncReadExt;

use super::meter::Space;
use super::{bytes_on_disk, visit_all};
use crate::protocol::disk::{Growth, VOLUMES_DIR};
use crate::protocol::frame;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Tells the host each time that the file system has filled, until the host closes standard input.
pub async fn report_growth() -> Result<()> {
    let mut stdin = tokio::io::stdin();
    tokio::select! {
        result = send_growth() => result,
        _ = stdin.read_u8() => Ok(()),
    }
}

async fn send_growth() -> Result<()> {
    let mut stdout = tokio::io::stdout();
    let mut free_before = Space::at("/workspace").free;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let space = Space::at("/workspace");
        if space.free < free_before {
            let growth = Growth {
                bytes: free_before - space.free,
                allowance: space.allowance(),
            };
            frame::send(&mut stdout, &growth).await?;
        }
        free_before = space.free;
    }
}

/// Prints how many bytes the volumes take, in a container that has been given them.
pub fn print_size_of_volumes() -> Result<()> {
    let mut seen = HashSet::new();
    let mut total = 0;
    visit_all(Path::new(VOLUMES_DIR), &mut |_, metadata| {
        if seen.insert((metadata.dev(), metadata.ino())) {
            total += bytes_on_disk(metadata);
        }
    });
    writeln!(std::io::stdout(), "{total}")?;
    Ok(())
}
