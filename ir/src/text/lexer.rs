//! Splitting a program's text into tokens.

use std::sync::Arc;

use super::limits::{MAX_NESTING, MAX_TOKENS, over};
use crate::names::{continues_name, starts_name};
use crate::source::{Place, Source, Span};
use crate::{Error, ErrorKind, Result, suggest};

/// Longer symbols come before their prefixes.
const SYMBOLS: [&str; 19] =
    ["==", "!=", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", ",", ":", ";", "(", ")", "[", "]", "\n"];

/// Python that programs lack, and what to write instead.
const UNSUPPORTED: [(&str, &str); 7] = [
    ("**", "write `pow(x, y)`"),
    ("^", "write `pow(x, y)`"),
    ("//", "divide with `/`, and start a comment with `#`"),
    ("@", "write `matmul(a, b)`"),
    ("&", "`*` of two bool arrays is their and"),
    ("|", "`+` of two bool arrays is their or"),
    (".", "call functions by their bare names, as in `exp(x)`"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TokenKind {
    Name,
    Number,
    /// A string, with its quotes.
    Text,
    Symbol,
    /// The end of a statement: a `;`, or a line's end outside brackets.
    Break,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: TokenKind,
    pub span: Span,
}

/// The tokens of `source`, ending in [`TokenKind::End`]. Their brackets are balanced.
pub(super) fn tokenize(source: &Arc<Source>) -> Result<Vec<Token>> {
    let text = &*source.text;
    let (mut tokens, mut open) = (Vec::new(), Vec::<Span>::new());
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let span_of = |length: usize| Span { start: at as u32, end: (at + length) as u32 };
        let (kind, length) =
            scan(rest, first).map_err(|message| source.error(ErrorKind::Syntax, span_of(first.len_utf8()), message))?;
        let span = span_of(length);
        at += length;
        match (kind, first) {
            (None, _) => continue,
            (_, '\n') if !open.is_empty() => continue,
            (_, '(' | '[') if open.len() == MAX_NESTING => {
                return Err(source.error(
                    ErrorKind::Syntax,
                    span,
                    format!("brackets nest more than {MAX_NESTING} deep"),
                ));
            }
            (_, '(' | '[') => open.push(span),
            (_, ')' | ']') => match open.pop() {
                Some(opener) if &text[opener.range()] == if first == ')' { "(" } else { "[" } => {}
                Some(opener) => return Err(unclosed(source, opener)),
                None => return Err(source.error(ErrorKind::Syntax, span, format!("this `{first}` closes nothing"))),
            },
            _ => {}
        }
        if tokens.len() == MAX_TOKENS {
            let error = over("the program", MAX_TOKENS, "names, numbers and symbols");
            return Err(error.at(Some(Place { source: source.clone(), span })));
        }
        tokens.extend(kind.map(|kind| Token { kind, span }));
    }
    if let Some(&opener) = open.last() {
        return Err(unclosed(source, opener));
    }
    let end = text.trim_end().len() as u32;
    tokens.push(Token { kind: TokenKind::End, span: Span { start: end, end } });
    Ok(tokens)
}

fn unclosed(source: &Arc<Source>, opener: Span) -> Error {
    source.error(ErrorKind::Syntax, opener, format!("this `{}` is never closed", &source.text[opener.range()]))
}

/// The kind and length of the token that `rest` starts with. Spaces and comments have no kind.
fn scan(rest: &str, first: char) -> Result<(Option<TokenKind>, usize), String> {
    let length_while = |keep: fn(char) -> bool| rest.find(|c| !keep(c)).unwrap_or(rest.len());
    if is_blank(first) {
        return Ok((None, length_while(is_blank)));
    }
    if first == '#' {
        return Ok((None, length_while(|c| c != '\n')));
    }
    if let Some(next_line) =
        rest.strip_prefix('\\').and_then(|after| after.trim_start_matches(is_blank).strip_prefix('\n'))
    {
        return Ok((None, rest.len() - next_line.len()));
    }
    if starts_name(first) {
        return Ok((Some(TokenKind::Name), length_while(continues_name)));
    }
    if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) {
        return Ok((Some(TokenKind::Number), number_length(rest)));
    }
    if first == '"' || first == '\'' {
        return Ok((Some(TokenKind::Text), string_length(rest, first)?));
    }
    if let Some((symbol, advice)) = UNSUPPORTED.iter().find(|(symbol, _)| rest.starts_with(symbol)) {
        return Err(format!("`{symbol}` is not supported; {advice}"));
    }
    match SYMBOLS.iter().find(|&symbol| rest.starts_with(symbol)) {
        Some(&"\n" | &";") => Ok((Some(TokenKind::Break), 1)),
        Some(symbol) => Ok((Some(TokenKind::Symbol), symbol.len())),
        None => Err(unexpected(first)),
    }
}

fn is_blank(c: char) -> bool {
    // The rest are invisible: a zero-width space, a byte-order mark from joined files, and DOS's end of file.
    (c.is_whitespace() && c != '\n') || matches!(c, '\u{200b}' | '\u{feff}' | '\u{1a}')
}

/// Takes in trailing letters too, so that `2x` is one bad number.
fn number_length(rest: &str) -> usize {
    let mut previous = ' ';
    let ends = |c: char| {
        let exponent_sign = matches!((previous, c), ('e' | 'E', '+' | '-'));
        previous = c;
        !(c.is_ascii_alphanumeric() || c == '_' || c == '.' || exponent_sign)
    };
    rest.find(ends).unwrap_or(rest.len())
}

fn string_length(rest: &str, quote: char) -> Result<usize, String> {
    let mut escaped = false;
    for (at, c) in rest.char_indices().skip(1).take_while(|&(_, c)| c != '\n') {
        if c == char::REPLACEMENT_CHARACTER {
            return Err(unexpected(c));
        }
        if c == quote && !escaped {
            return Ok(at + 1);
        }
        escaped = c == '\\' && !escaped;
    }
    let is_meant_to_close = |&c: &char| suggest::in_ascii(c).is_some_and(|meant| meant.starts_with(quote));
    let curly = rest.chars().take_while(|&c| c != '\n').find(is_meant_to_close);
    let hint = curly.map(|curly| format!("; write `{quote}` for `{curly}`")).unwrap_or_default();
    Err(format!("this string has no closing `{quote}` on its line{hint}"))
}

fn unexpected(c: char) -> String {
    match suggest::in_ascii(c) {
        Some(meant) => format!("unexpected character `{c}`; write `{meant}` instead"),
        None if c == char::REPLACEMENT_CHARACTER => "this text is not UTF-8; save the file in that encoding".into(),
        None => format!("unexpected character `{}` (U+{:04X})", c.escape_debug(), u32::from(c)),
    }
}

/// The contents of a string token, with Python's escapes, or `None` for a bad escape.
pub(super) fn unquote(token: &str) -> Option<String> {
    let (mut contents, mut chars) = (String::new(), token[1..token.len() - 1].chars());
    while let Some(c) = chars.next() {
        if c != '\\' {
            contents.push(c);
            continue;
        }
        let escape = chars.next()?;
        let mut code =
            |digits| char::from_u32((0..digits).try_fold(0, |code, _| Some(code << 4 | chars.next()?.to_digit(16)?))?);
        contents.push(match escape {
            '\\' | '"' | '\'' => escape,
            'n' => '\n',
            't' => '\t',
            'x' => code(2)?,
            'u' => code(4)?,
            'U' => code(8)?,
            _ => return None,
        });
    }
    Some(contents)
}

/// The string token that holds `contents`.
pub(super) fn quote(contents: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() => c.to_string(),
        '\0'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", contents.chars().map(escape).collect::<String>())
}
