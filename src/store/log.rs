//! The log of a run or an execution: one JSON object a line, written as it happens.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::mask::Mask;
use crate::base::clock;
use crate::model::values::keywords;
use crate::protocol::redact::Redactor;

/// Past this only agentlab's own notes are kept, so that a runaway process cannot fill the disk.
const MAX_LOG: usize = 64 << 20;
/// A longer line of output is broken into pieces.
const MAX_LINE: usize = 4 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub kind: Kind,
    pub text: String,
}

keywords!(Kind {
    /// agentlab's own words.
    Note = "note",
    Message = "message",
    Thought = "thought",
    Tool = "tool",
    Output = "output",
    Error = "error",
});

#[derive(Clone)]
pub struct Log {
    /// With how much has been written.
    file: Arc<Mutex<(File, usize)>>,
    pub mask: Mask,
}

impl Log {
    pub fn append_to(path: &Path, mask: Mask) -> Result<Self> {
        let open = || {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            File::options().create(true).append(true).open(path)
        };
        let file = open().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self {
            file: Arc::new(Mutex::new((file, 0))),
            mask,
        })
    }

    /// A log that cannot be written must not stop the work that it describes.
    pub fn write(&self, kind: Kind, text: impl Into<String>) {
        let Ok(mut log) = self.file.lock() else {
            return;
        };
        let (file, written) = &mut *log;
        if *written > MAX_LOG && kind != Kind::Note {
            return;
        }
        let was_full = *written > MAX_LOG;
        *written += write_entry(file, kind, self.mask.apply(&text.into())).unwrap_or(0);
        if *written > MAX_LOG && !was_full {
            let _ = write_entry(
                file,
                Kind::Note,
                format!(
                    "the log has passed {} MiB; further output is dropped",
                    MAX_LOG >> 20
                ),
            );
        }
    }

    /// Whether all but agentlab's own notes are now dropped.
    pub fn is_full(&self) -> bool {
        self.file.lock().is_ok_and(|log| log.1 > MAX_LOG)
    }

    pub fn note(&self, text: impl Into<String>) {
        self.write(Kind::Note, text);
    }
}

fn write_entry(file: &mut File, kind: Kind, text: String) -> io::Result<usize> {
    let mut line = serde_json::to_vec(&Entry {
        at: clock::now(),
        kind,
        text,
    })?;
    line.push(b'\n');
    file.write_all(&line).map(|()| line.len())
}

/// Reads a log that may still be growing, or not yet exist.
pub struct Reader {
    path: PathBuf,
    file: Option<BufReader<File>>,
    line: Vec<u8>,
    /// Where the next line starts. If that is in the middle of one, it is passed over.
    pub offset: u64,
}

impl Reader {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            line: Vec::new(),
            offset: 0,
        }
    }

    /// `None`: nothing more has been written yet.
    pub fn next(&mut self) -> Result<Option<Entry>> {
        if self.file.is_none() && self.path.exists() {
            self.file
                .insert(BufReader::new(File::open(&self.path)?))
                .seek(SeekFrom::Start(self.offset))?;
        }
        let Some(file) = &mut self.file else {
            return Ok(None);
        };
        while file.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            self.offset += self.line.len() as u64;
            // A line that a crash cut short is passed over.
            if let Ok(entry) = serde_json::from_slice(&std::mem::take(&mut self.line)) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}

/// Cuts chunks of output into lines. The default one leaves them as they are.
#[derive(Default)]
pub struct Lines {
    line: Vec<u8>,
    redactor: Option<Redactor>,
}

impl Lines {
    /// Redacts before it cuts, because a private key or wrapped base64 cannot be told from one line.
    pub fn redacted(mask: &Mask) -> Self {
        Self {
            line: Vec::new(),
            redactor: Some(mask.output_redactor()),
        }
    }

    pub fn push(&mut self, chunk: &[u8], mut each: impl FnMut(&str)) {
        let clean = self.redactor.as_mut().map(|redactor| redactor.push(chunk));
        self.cut(clean.as_deref().unwrap_or(chunk), &mut each);
    }

    pub fn finish(&mut self, mut each: impl FnMut(&str)) {
        let rest = self
            .redactor
            .as_mut()
            .map(Redactor::finish)
            .unwrap_or_default();
        self.cut(&rest, &mut each);
        self.end_line(&mut each);
    }

    fn cut(&mut self, chunk: &[u8], each: &mut impl FnMut(&str)) {
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.line.len() >= MAX_LINE {
                self.end_line(each);
            }
        }
    }

    fn end_line(&mut self, each: &mut impl FnMut(&str)) {
        if !self.line.is_empty() {
            each(String::from_utf8_lossy(&self.line).trim_end_matches(['\n', '\r']));
            self.line.clear();
        }
    }
}
