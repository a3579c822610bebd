//! The grammar of an image's name.

use std::sync::LazyLock;

use regex::Regex;

/// Whether an engine would take this for `[REGISTRY/]NAME[:TAG][@DIGEST]`.
pub fn is_valid(name: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x) ^
            ( ( [A-Za-z0-9][A-Za-z0-9.-]* | \[ [0-9A-Fa-f:]+ \] ) (:[0-9]+)? / )?
            [a-z0-9]+ ( ([._-]+ | /) [a-z0-9]+ )*
            ( : [A-Za-z0-9_][A-Za-z0-9_.-]* )?
            ( @ [a-z0-9]+ : [0-9a-f]+ )? $";
        Regex::new(pattern).expect("the pattern is valid")
    });
    REFERENCE.is_match(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_valid_only_if_each_of_its_parts_is_whole() {
        for name in ["a", "a/b_c:1.2-X", "A.test:5000/b/c@sha256:ab", "[::1]:5/a"] {
            assert!(is_valid(name), "{name}");
        }
        for name in ["", "a:", "/a", "a//b", "a:-slim", "Debian", "a b", "a\n"] {
            assert!(!is_valid(name), "{name}");
        }
    }
}
