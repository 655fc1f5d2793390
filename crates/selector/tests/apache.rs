//! Selectors judged as Apache RocketMQ judges them.

use std::collections::HashMap;

use sprocket_selector::Selector;

/// A match alone cannot tell false from unknown or from a failed evaluation, but wrapping the selector can.
fn outcome(selector: &str, properties: &str) -> &'static str {
    if Selector::parse(selector).is_err() {
        return "invalid";
    }
    let properties: HashMap<_, _> = properties.split(';').filter_map(|pair| pair.split_once('=')).collect();
    [("true", "", ""), ("false", "NOT", ""), ("unknown", "", "IS NULL")]
        .into_iter()
        .find(|(_, before, after)| {
            let wrapped = Selector::parse(&format!("{before} ({selector}) {after}")).unwrap();
            wrapped.matches(|name| properties.get(name).copied())
        })
        .map_or("error", |(outcome, ..)| outcome)
}

#[test]
fn outcomes_are_those_of_apaches_filter() {
    let rows: Vec<_> = include_str!("apache_outcomes.tsv").lines().filter(|row| !row.starts_with('#')).collect();
    assert!(rows.len() > 400);
    for row in rows {
        let [selector, properties, expected] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        assert_eq!(outcome(&selector.replace("\\n", "\n"), properties), expected, "{row}");
    }
}

#[test]
fn text_after_a_complete_condition_is_refused_where_apache_ignores_it() {
    for selector in ["a = 1 b = 2", "a = 1) AND b = 2", "a LIKE 'x%'", "a = 1 ADN b = 2", "a = 1, b = 2", "a = 007"] {
        assert_eq!(outcome(selector, "a=1"), "invalid", "{selector}");
    }
}

#[test]
fn zero_may_be_written_like_any_other_number() {
    assert_eq!(outcome("a > 0.0", "a=0.5"), "true");
    assert_eq!(outcome("a > 0L AND b = 2", "a=1;b=3"), "false");
}

#[test]
fn two_dashes_start_a_comment_on_the_last_line_too() {
    assert!(Selector::parse("a = 1 -- it's one!").unwrap().matches(|_| Some("1")));
    assert_eq!(outcome("a = --1", "a=1"), "invalid");
}

#[test]
fn only_ascii_decimals_are_numbers() {
    assert_eq!(outcome("a = 5", "a=５"), "error");
    assert_eq!(outcome("a = 1.0", "a=0x1p0"), "error");
}
