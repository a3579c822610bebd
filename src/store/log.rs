//! The log of a run or an execution: one JSON object a line, written as it happens.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::mask::Mask;
use crate::base::clock;
use crate::model::values::keywords;
use crate::protocol::redact::Redactor;

/// Past this only agentlab's own notes are kept, so that a runaway process cannot fill the disk.
const MAX_LOG_BYTES: usize = 64 << 20;
/// A longer line of output is broken into pieces.
const MAX_LINE_BYTES: usize = 4 << 20;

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
    file: Arc<Mutex<LogFile>>,
    pub mask: Mask,
}

struct LogFile {
    file: File,
    bytes_written: usize,
}

impl Log {
    pub fn append_to(path: &Path, mask: Mask) -> Result<Self> {
        let file =
            LogFile::open(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self {
            file: Arc::new(Mutex::new(file)),
            mask,
        })
    }

    /// Ignores errors, because a log that cannot be written must not stop the work.
    pub fn write(&self, kind: Kind, text: impl Into<String>) {
        self.write_at(clock::now(), kind, text);
    }

    /// As [`Self::write`], for text that may have been printed a while ago.
    pub fn write_at(&self, at: Timestamp, kind: Kind, text: impl Into<String>) {
        let mut file = self.file.lock();
        let was_full = file.is_full();
        if was_full && kind != Kind::Note {
            return;
        }
        let _ = file.append(at, kind, self.mask.apply(&text.into()));
        if file.is_full() && !was_full {
            let limit = MAX_LOG_BYTES >> 20;
            let warning = format!("the log has passed {limit} MiB; further output is dropped");
            let _ = file.append(at, Kind::Note, warning);
        }
    }

    /// Whether all but agentlab's own notes are now dropped.
    pub fn is_full(&self) -> bool {
        self.file.lock().is_full()
    }

    pub fn note(&self, text: impl Into<String>) {
        self.write(Kind::Note, text);
    }
}

impl LogFile {
    fn open(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        Ok(Self {
            file: File::options().create(true).append(true).open(path)?,
            bytes_written: 0,
        })
    }

    fn is_full(&self) -> bool {
        self.bytes_written > MAX_LOG_BYTES
    }

    fn append(&mut self, at: Timestamp, kind: Kind, text: String) -> io::Result<()> {
        let mut line = serde_json::to_vec(&Entry { at, kind, text })?;
        line.push(b'\n');
        self.file.write_all(&line)?;
        self.bytes_written += line.len();
        Ok(())
    }
}

/// Reads a log that may still be growing, or not yet exist.
pub struct Reader {
    path: PathBuf,
    file: Option<BufReader<File>>,
    line: Vec<u8>,
    /// Where reading goes on. If that is in the middle of a line, the line is skipped.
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

    /// Returns `None` if nothing more has been written yet.
    pub fn next(&mut self) -> Result<Option<Entry>> {
        if self.file.is_none() && self.path.exists() {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(self.offset))?;
            self.file = Some(BufReader::new(file));
        }
        let Some(file) = &mut self.file else {
            return Ok(None);
        };
        while file.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            self.offset += self.line.len() as u64;
            let line = std::mem::take(&mut self.line);
            // A line that a crash cut short is skipped.
            if let Ok(entry) = serde_json::from_slice(&line) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}

/// Cuts chunks of output into lines. The default one redacts nothing.
#[derive(Default)]
pub struct Lines {
    line: Vec<u8>,
    redactor: Option<Redactor>,
}

impl Lines {
    /// Redacts before it cuts, because one line is not enough to recognize a private key or
    /// wrapped base64.
    pub fn redacted(mask: &Mask) -> Self {
        Self {
            line: Vec::new(),
            redactor: Some(mask.output_redactor()),
        }
    }

    /// Calls `each` with every line that this chunk completes.
    pub fn push(&mut self, chunk: &[u8], mut each: impl FnMut(&str)) {
        match &mut self.redactor {
            Some(redactor) => {
                let redacted = redactor.push(chunk);
                self.cut(&redacted, &mut each);
            }
            None => self.cut(chunk, &mut each),
        }
    }

    /// Calls `each` with whatever is left, when the output has ended.
    pub fn finish(&mut self, mut each: impl FnMut(&str)) {
        if let Some(redactor) = &mut self.redactor {
            let rest = redactor.finish();
            self.cut(&rest, &mut each);
        }
        self.end_line(&mut each);
    }

    fn cut(&mut self, chunk: &[u8], each: &mut impl FnMut(&str)) {
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.line.len() >= MAX_LINE_BYTES {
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
