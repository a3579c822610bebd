//! Sends the host the files in which a CLI has kept its conversation.

use std::path::Path;

use anyhow::Result;

use crate::files;
use crate::protocol::frame;
use crate::protocol::mux::Stream;

/// It follows no link, so nothing from outside the folder is sent.
pub async fn send(folder: &str, stream: &mut Stream) -> Result<()> {
    let folder = Path::new(folder);
    if files::is_folder(folder) {
        for path in files::plain_files_under(folder) {
            let Some(name) = path.strip_prefix(folder)?.to_str() else {
                continue;
            };
            let mut file = tokio::fs::File::open(&path).await?;
            frame::send(stream, &Some((name, file.metadata().await?.len()))).await?;
            tokio::io::copy(&mut file, stream).await?;
        }
    }
    Ok(frame::send(stream, &None::<()>).await?)
}
