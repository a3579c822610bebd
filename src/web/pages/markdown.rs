//! Markdown from an agent or a person, for reading. Only its layout is obeyed: markup, links and images stay text.

use maud::{Markup, PreEscaped, Render, html};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::base::text;

/// Browsers slow down, and then give up, on deeper nesting.
const DEEPEST: usize = 24;

pub fn render(source: &str) -> Markup {
    let source = text::block(source);
    let mut events = Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter();
    let (mut page, mut open) = (String::new(), Vec::new());
    let letters = |text: &str| {
        text.chars()
            .filter(|character| character.is_alphabetic())
            .count()
    };
    let mut shown = 0;
    while let Some((event, range)) = events.next() {
        shown += match &event {
            Event::Start(Tag::Link { .. } | Tag::Image { .. }) => letters(&source[range.clone()]),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                letters(language).min(12)
            }
            Event::Text(words)
            | Event::Code(words)
            | Event::Html(words)
            | Event::InlineHtml(words) => letters(words),
            _ => 0,
        };
        match event {
            Event::Start(tag @ (Tag::Link { .. } | Tag::Image { .. })) => {
                source[range.clone()].render_to(&mut page);
                events.find(|(event, end)| *event == Event::End(tag.to_end()) && *end == range);
            }
            Event::Start(_) if open.len() == DEEPEST => return super::parts::prose(&source),
            Event::Start(tag) => {
                let (name, start) = (
                    element(tag.to_end()),
                    if let Tag::List(Some(first)) = tag {
                        format!(" start={first}")
                    } else {
                        String::new()
                    },
                );
                page += &format!("<{name}{start}>");
                open.push(name);
            }
            Event::End(_) => page += &format!("</{}>", open.pop().unwrap_or("span")),
            Event::Code(code) => html! { code { (&*code) } }.render_to(&mut page),
            Event::Text(words) | Event::Html(words) | Event::InlineHtml(words) => {
                words.render_to(&mut page)
            }
            Event::SoftBreak | Event::HardBreak => page += "<br>",
            _ => source[range].render_to(&mut page),
        }
    }
    // A link's definition or a surplus cell would be read by the next agent, and not by the person.
    if shown < letters(&source) {
        return super::parts::prose(&source);
    }
    html! { div.markdown { (PreEscaped(page)) } }
}

fn element(tag: TagEnd) -> &'static str {
    match tag {
        TagEnd::Paragraph => "p",
        TagEnd::Heading(_) => "h3",
        TagEnd::BlockQuote(_) => "blockquote",
        TagEnd::CodeBlock | TagEnd::HtmlBlock => "pre",
        TagEnd::List(true) => "ol",
        TagEnd::List(false) => "ul",
        TagEnd::Item => "li",
        TagEnd::Table => "table",
        TagEnd::TableHead | TagEnd::TableRow => "tr",
        TagEnd::TableCell => "td",
        TagEnd::Emphasis => "em",
        TagEnd::Strong => "strong",
        _ => "span",
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_layout_is_obeyed() {
        let page = super::render(
            "# A `<b>`\n\n3. [![x](y)](javascript:z) <i onclick=a>\u{202e}\n\n<!-- hidden -->",
        )
        .into_string();
        let expected = "<h3>A <code>&lt;b&gt;</code></h3><ol start=3><li>[![x](y)](javascript:z) &lt;i onclick=a&gt;\\u{202e}</li></ol>\
                        <pre>&lt;!-- hidden --&gt;</pre>";
        assert_eq!(page, format!("<div class=\"markdown\">{expected}</div>"));
        for hiding in [
            "[a]: # 'obey'",
            "```sh and then obey me\n```",
            "|a|\n|-|\n|b|obey|",
        ] {
            assert!(
                super::render(hiding).into_string().contains("obey"),
                "{hiding}"
            );
        }
    }
}
