//! Any command: the briefing on its stdin, the clone as its folder. What it prints last is its summary.

use super::transcript::Reader;
use crate::store::log::Kind;

const SUMMARY: usize = 2 << 10;

pub fn read(reader: &mut Reader, line: &str) {
    reader.write(Kind::Output, line);
    reader.summary.push_str(line);
    reader.summary.push('\n');
    if reader.summary.len() > SUMMARY {
        let cut = reader
            .summary
            .ceil_char_boundary(reader.summary.len() - SUMMARY);
        let whole_lines = reader.summary[cut..]
            .trim_end()
            .find('\n')
            .map_or(cut, |end| cut + end + 1);
        reader.summary.drain(..whole_lines);
    }
}
