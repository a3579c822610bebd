//! Files of `NAME=value` lines.

use std::path::Path;

use anyhow::Result;

use crate::base::problem::problem;
use crate::model::{self, Fault};

/// Returns each name with its value. An error names a line, and never quotes it.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Vec<(String, String)>> {
    variables(bytes).map_err(|fault| {
        problem(
            fault.at(&path.display().to_string()),
            "write NAME=value, with the value in single quotes if it holds spaces, quotes or `$`",
        )
    })
}

fn variables(bytes: &[u8]) -> Result<Vec<(String, String)>, Fault> {
    let text = model::decode(bytes)?;
    if let Some(index) = text.lines().position(has_ambiguous_dollar) {
        let message = "this `$` could be a variable or part of the value";
        return Err(Fault::new(index + 1, message));
    }
    let parsed: Result<_, _> = dotenvy::from_read_iter(text.as_bytes()).collect();
    // The parser's own message would quote the line, and with it the secret.
    parsed.map_err(|error| Fault::new(line_of(&error, &text), "this line is not NAME=value"))
}

/// Outside single quotes, `pa$word` would silently become `pa`.
fn has_ambiguous_dollar(line: &str) -> bool {
    let Some((name, value)) = line.split_once('=') else {
        return false;
    };
    if name.trim_start().starts_with('#') || value.trim_start().starts_with('\'') {
        return false;
    }
    let without_escapes = value.replace("\\$", "");
    let before_comment = without_escapes.split(" #").next().unwrap_or_default();
    before_comment.contains('$')
}

fn line_of(error: &dotenvy::Error, text: &str) -> usize {
    if let dotenvy::Error::LineParse(rest, _) = error
        && let Some(offset) = text.find(rest.trim())
    {
        return text[..offset].matches('\n').count() + 1;
    }
    1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::problem::one_line;

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let bytes = b"\xef\xbb\xbfexport A=1\r\n\r\n# costs $5\r\nB='pa$word'\r\n";
        let values = parse(Path::new("e"), bytes).unwrap();
        assert_eq!(
            values,
            [("A".into(), "1".into()), ("B".into(), "pa$word".into())]
        );
    }

    #[test]
    fn an_error_names_the_line_and_never_the_value() {
        for text in ["A=1\nB=hunter2 two\n", "A=1\nB=hunter2$two\n"] {
            let error = one_line(&parse(Path::new("e"), text.as_bytes()).unwrap_err());
            assert!(error.starts_with("e:2: "), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
