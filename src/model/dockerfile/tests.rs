use indoc::indoc;

use super::*;

fn parse(text: &str) -> Dockerfile {
    Dockerfile::parse(text.as_bytes()).unwrap().unwrap()
}

fn paths<'a>(dockerfile: &'a Dockerfile, target: Option<&str>) -> Vec<&'a str> {
    let inputs = dockerfile.inputs_of(target).unwrap();
    inputs.iter().map(|input| input.path.as_str()).collect()
}

#[test]
fn each_way_to_take_a_file_from_the_context_is_seen() {
    let dockerfile = parse(indoc! {r#"
        # syntax=docker/dockerfile:1
        ARG BASE=debian
        from --platform=$BUILDPLATFORM ${BASE}
        copy --chmod=755 a \
          # A comment, and then an empty line

          b*.txt /to/$PLACE
        ADD ["c d", "/to"]
        ADD https://a.test/e /to
        COPY --from=other f /to
        RUN --mount=type=cache,target=$HOME --mount=src=g,target=/g --mount=target=/all true
        RUN cat <<'ONE' >/one && cat <<-TWO >/two
        COPY not-a-step /
        ONE
        text
        TWO
        RUN cat <<\THREE >/three
        text
        THREE
        RUN echo $((1 << 2))
        COPY <<END /inline
        text
        END
        COPY $FILE /to
    "#});
    let expected = ["a", "b*.txt", "c d", "g", "."];
    assert_eq!(paths(&dockerfile, None), expected);
}

#[test]
fn another_escape_character_and_windows_line_ends_are_read() {
    let dockerfile = parse("\u{feff}# escape=`\r\nFROM a\r\nCOPY b `\r\n c /to\r\n");
    assert_eq!(paths(&dockerfile, None), ["b", "c"]);
}

#[test]
fn a_target_needs_only_the_stages_that_it_uses() {
    let dockerfile = parse(indoc! {"
        FROM a AS base
        COPY of-base /
        FROM a AS tools
        COPY of-tools /
        FROM base AS Dev
        COPY --from=tools /bin /bin
        FROM base
        COPY dist /
    "});
    let inputs_of = |target| paths(&dockerfile, target);
    assert_eq!(inputs_of(Some("dev")), ["of-tools", "of-base"]);
    assert_eq!(inputs_of(None), ["dist", "of-base"]);
    assert_eq!(dockerfile.inputs_of(Some("test")), None);
}

#[test]
fn another_dialect_is_not_judged() {
    let dialect = Dockerfile::parse(b"# syntax=a.test/dialect\nINCLUDE+ other");
    assert!(dialect.unwrap().is_none());
}
