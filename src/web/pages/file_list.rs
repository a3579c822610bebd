//! Lists the files of an intake or an output folder.

use std::fs;
use std::path::Path;

/// Returns the paths of up to `limit` files in a folder and below it, in order. What cannot be read
/// is left out, and links are not followed.
pub fn files_in(root: &Path, limit: usize) -> Vec<String> {
    let mut paths = Vec::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let Ok(entries) = fs::read_dir(folder) else {
            continue;
        };
        for entry in entries.flatten().take(limit - paths.len()) {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            } else if let Ok(relative) = path.strip_prefix(root) {
                paths.push(relative.display().to_string());
            }
        }
    }
    paths.sort();
    paths
}
