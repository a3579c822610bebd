//! Git LFS pointers: the small files that git holds in place of large ones.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Every pointer starts with this, whatever its version and extensions.
pub const POINTER_START: &[u8] = b"version https://git-lfs.github.com/spec/";
/// The specification has every pointer be smaller than this.
pub const MAX_POINTER_BYTES: usize = 1024;

const VERSION_LINE: &str = "version https://git-lfs.github.com/spec/v1\n";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pointer {
    /// The SHA-256 of the content, in lower case.
    pub oid: String,
    pub size: u64,
}

impl Pointer {
    /// Accepts only the form that Git LFS writes. With any other, a checked out file would not turn
    /// back into the same pointer, and so would look changed.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?;
        let fields = text.strip_prefix(VERSION_LINE)?;
        let (oid, size) = fields.strip_prefix("oid sha256:")?.split_once("\nsize ")?;
        let pointer = Self {
            oid: oid.into(),
            size: size.trim_end().parse().ok()?,
        };
        if !is_oid(oid) || pointer.to_string() != text {
            return None;
        }
        Some(pointer)
    }

    /// Reads content to its end, and returns the pointer that stands for it.
    pub fn of_content(content: impl Read) -> io::Result<Self> {
        let mut content = BufReader::with_capacity(64 << 10, content);
        let mut hasher = PointerHasher::default();
        loop {
            let chunk = content.fill_buf()?;
            if chunk.is_empty() {
                return Ok(hasher.finish());
            }
            hasher.update(chunk);
            let length = chunk.len();
            content.consume(length);
        }
    }

    /// Where Git LFS keeps the content, from its storage folder.
    pub fn path_in_storage(&self) -> String {
        let oid = &self.oid;
        format!("objects/{}/{}/{oid}", &oid[..2], &oid[2..4])
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { oid, size } = self;
        write!(formatter, "{VERSION_LINE}oid sha256:{oid}\nsize {size}\n")
    }
}

fn is_oid(text: &str) -> bool {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    text.len() == 64 && text.bytes().all(is_digit)
}

/// Works out the pointer for content that arrives in pieces.
#[derive(Default)]
pub struct PointerHasher {
    hasher: Sha256,
    size: u64,
}

impl PointerHasher {
    pub fn update(&mut self, chunk: &[u8]) {
        self.hasher.update(chunk);
        self.size += chunk.len() as u64;
    }

    pub fn finish(self) -> Pointer {
        let digest = self.hasher.finalize();
        Pointer {
            oid: digest.iter().map(|byte| format!("{byte:02x}")).collect(),
            size: self.size,
        }
    }
}
