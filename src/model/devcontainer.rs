//! `devcontainer.json`: the parts that say what the image is. The rest could weaken the container,
//! and is ignored.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Fault, decode};

/// The parser has no limit on nesting, and would overflow the stack.
const MAX_BRACKETS: usize = 300;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Devcontainer {
    pub image: Option<String>,
    pub build: Option<Build>,
    #[serde(default)]
    pub container_env: BTreeMap<String, String>,
    /// What the file asks for and does not get.
    #[serde(skip)]
    pub ignored: Vec<String>,
    #[serde(flatten)]
    rest: BTreeMap<String, IgnoredAny>,
}

/// Its paths are relative to `devcontainer.json`.
#[derive(Debug, Default, Deserialize)]
pub struct Build {
    #[serde(alias = "dockerFile")]
    pub dockerfile: Option<String>,
    pub context: Option<String>,
    pub target: Option<String>,
    #[serde(default)]
    pub args: BTreeMap<String, String>,
    #[serde(flatten)]
    rest: BTreeMap<String, IgnoredAny>,
}

impl Devcontainer {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let text = decode(bytes)?;
        if text.matches(['[', '{']).count() > MAX_BRACKETS {
            return Err(Fault::new(
                1,
                format!(
                    "it has over {MAX_BRACKETS} lists and objects; \
                     remove those that only an editor reads"
                ),
            ));
        }
        let mut file: Self = json5::from_str(&text).map_err(|error| {
            Fault::new(
                error.position().map_or(1, |position| position.line + 1),
                super::without_position(&error.to_string()),
            )
        })?;
        if file.image.is_none() && file.build.is_none() {
            return Err(Fault::new(
                1,
                "there is neither `image` nor `build`; add one, \
                 such as \"build\": {\"dockerfile\": \"Dockerfile\"}",
            ));
        }
        file.ignored = file
            .rest
            .keys()
            .filter(|key| !matches!(key.as_str(), "name" | "$schema"))
            .cloned()
            .collect();
        drop_substitutions("containerEnv", &mut file.container_env, &mut file.ignored);
        if let Some(build) = &mut file.build {
            file.ignored
                .extend(build.rest.keys().map(|key| format!("build.{key}")));
            if file.image.take().is_some() {
                file.ignored.push("image".into());
            }
            drop_substitutions("build.args", &mut build.args, &mut file.ignored);
        }
        Ok(file)
    }
}

/// `${localEnv:NAME}` would carry the host's secrets into the container.
fn drop_substitutions(
    section: &str,
    values: &mut BTreeMap<String, String>,
    ignored: &mut Vec<String>,
) {
    for (name, _) in values.extract_if(.., |_, value| value.contains("${")) {
        ignored.push(format!("{section}.{name}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_ignored_is_named() {
        let text = r#"// ours
            { "name": "x", "build": {"dockerfile": "D", "cacheFrom": "y",},
              "privileged": true, /* no */
              "containerEnv": {"A": "1", "KEY": "${localEnv:KEY}"}, }"#;
        let file = Devcontainer::parse(text.as_bytes()).unwrap();
        assert_eq!(
            file.ignored,
            ["privileged", "containerEnv.KEY", "build.cacheFrom"]
        );
        assert_eq!(file.container_env, [("A".into(), "1".into())].into());
    }

    #[test]
    fn a_syntax_error_has_its_line() {
        assert_eq!(
            Devcontainer::parse(b"{\n\"image\": \"a\"\n\"b\": 1}")
                .unwrap_err()
                .line,
            3
        );
    }
}
