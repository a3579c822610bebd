//! Enums whose variants are written as words, in files, in JSON and on the command line.
//!
//! `strum` derives the words. Its parser and serde's would refuse ` Claude`, and strum's error
//! does not list the choices, so parsing is done here.

use strum::VariantArray;

/// The variant that `text` names, in any case and with any spaces around it.
pub fn parse_keyword<T>(text: &str) -> Result<T, String>
where
    T: VariantArray + Copy + Into<&'static str>,
{
    let word = text.trim().to_lowercase();
    for &variant in T::VARIANTS {
        if variant.into() == word {
            return Ok(variant);
        }
    }
    let words: Vec<&str> = T::VARIANTS.iter().map(|&variant| variant.into()).collect();
    Err(format!("`{text}` is not one of {}", words.join(", ")))
}

/// For an enum that derives strum's `IntoStaticStr` and `VariantArray`: makes it print, parse,
/// serialize and describe itself as those words.
macro_rules! impl_keyword {
    ($($name:ident),+) => {$(
        impl $name {
            pub fn word(self) -> &'static str {
                self.into()
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $crate::model::values::parse_keyword(text)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.word())
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.word())
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let variants = <Self as strum::VariantArray>::VARIANTS;
                let words: Vec<&str> = variants.iter().map(|variant| variant.word()).collect();
                schemars::json_schema!({"type": "string", "enum": words})
            }
        }

        $crate::model::values::from_text!($name);
    )+};
}
pub(crate) use impl_keyword;

/// Declares an enum with a word for each variant, and applies [`impl_keyword`] to it.
macro_rules! keywords {
    (
        $(#[$meta:meta])*
        $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)? }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(strum::IntoStaticStr, strum::VariantArray)]
        pub enum $name { $($(#[$variant_meta])* #[strum(serialize = $word)] $variant),+ }

        $crate::model::values::impl_keyword!($name);
    };
}
pub(crate) use keywords;

#[cfg(test)]
mod tests {
    use crate::model::task::Mode;

    #[test]
    fn a_keyword_is_read_in_any_case_and_written_in_one() {
        let mode: Mode = " Answer ".parse().unwrap();
        assert_eq!(mode, Mode::Answer);
        assert_eq!(format!("{mode:8}|"), "answer  |");
        assert_eq!(serde_json::to_string(&mode).unwrap(), r#""answer""#);
    }

    #[test]
    fn a_misspelt_keyword_is_refused_with_the_choices() {
        let error = "anser".parse::<Mode>().unwrap_err();
        assert_eq!(error, "`anser` is not one of change, answer, plan");
    }
}
