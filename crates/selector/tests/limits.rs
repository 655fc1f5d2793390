//! Error messages, limits, and laws that hold for every selector.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sprocket_selector::Selector;

fn error(selector: &str) -> String {
    Selector::parse(selector).unwrap_err().to_string()
}

#[test]
fn an_error_gives_its_position_and_cause() {
    for (selector, message) in [
        ("", "at character 1: expected a property or a value, found the end of the selector"),
        ("a = '数据' && b", "at character 10: unexpected '&'; write AND"),
        ("a != 1", "at character 3: unexpected '!'; write <> or NOT"),
        ("a == 1", "at character 4: expected a property or a value, found \"=\"; equality is a single ="),
        ("a = 'x", "at character 5: this text is never closed with '"),
        ("(a = 1", "at character 7: expected ), found the end of the selector"),
        ("a IN (1)", "at character 7: expected text in single quotes, found \"1\""),
        ("a > 'x'", "at character 5: <, <=, >, >= and BETWEEN take only numbers and properties"),
        ("NOT a > 1", "at character 1: put the comparison after NOT in parentheses"),
        ("b OR a = NULL", "at character 6: NULL equals nothing; write IS [NOT] NULL"),
        ("a BETWEEN 2 AND 1", "at character 11: BETWEEN needs its lower bound first"),
        ("a OR 5", "at character 6: expected a condition, found a value; compare it with something"),
        ("a '\u{1b}'", "at character 3: expected an operator or the end of the selector, found \"'\\u{1b}'\""),
    ] {
        assert_eq!(error(selector), message);
    }
}

#[test]
fn nesting_stops_at_64() {
    for (open, close) in [("(", ")"), ("NOT ", ""), ("- ", ""), ("+", ""), ("b OR c AND d = (", ")")] {
        let nested = |depth| format!("TRUE OR {}a{} IS NULL", open.repeat(depth), close.repeat(depth));
        assert!(Selector::parse(&nested(64)).unwrap().matches(|_| None));
        assert!(error(&nested(65)).ends_with("nested more than 64 deep"));
        assert!(error(&nested(50_000)).ends_with("nested more than 64 deep"));
    }
}

#[test]
fn long_chains_need_no_stack() {
    for (first, link, last) in [
        ("a = 0", " OR a = 0", " OR a = 1"),
        ("a = 1", " AND a = 1", ""),
        ("a = 1", " = TRUE", ""),
        ("a", " IS NOT NULL", ""),
        ("a IN ('0'", ", '2'", ", '1')"),
    ] {
        let selector = Selector::parse(&format!("{first}{}{last}", link.repeat(80_000))).unwrap();
        // Evaluated and dropped on a thread with little stack.
        let check = std::thread::Builder::new().stack_size(64 << 10).spawn(move || selector.matches(|_| Some("1")));
        assert!(check.unwrap().join().unwrap(), "{link}");
    }
}

#[test]
fn a_selector_above_1_mib_is_refused() {
    assert!(error(&format!("a = '{}'", "数".repeat(400_000))).ends_with("at most 1 MiB"));
}

#[test]
fn selectors_can_be_shared_between_threads() {
    let selector = Selector::parse("a = 1").unwrap();
    assert!(std::thread::scope(|scope| scope.spawn(|| selector.matches(|_| Some("1"))).join().unwrap()));
}

/// A selector over `a=1` and a missing `b`, with its truth as 0 (false), 1 (unknown) or 2 (true).
fn condition() -> impl Strategy<Value = (String, u8)> {
    let leaves = [("a = 1", 2), ("a > 1", 0), ("b < 1", 1), ("b IS NULL", 2), ("b IN ('1')", 1), ("a <> '1'", 0)];
    let leaf = proptest::sample::select(leaves.to_vec()).prop_map(|(text, truth)| (text.to_owned(), truth));
    leaf.prop_recursive(6, 32, 2, |inner| {
        (inner.clone(), inner, 0..3).prop_map(|((left, l), (right, r), operator)| match operator {
            0 => (format!("NOT ({left})"), 2 - l),
            1 => (format!("({left}) AND ({right})"), l.min(r)),
            _ => (format!("{left} OR {right}"), l.max(r)),
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn logic_is_three_valued((text, truth) in condition()) {
        let matches = |text: &str| Selector::parse(text).unwrap().matches(|name| (name == "a").then_some("1"));
        prop_assert_eq!(matches(&text), truth == 2);
        prop_assert_eq!(matches(&format!("NOT ({text})")), truth == 0);
    }

    #[test]
    fn numbers_compare_as_numbers(value: i32, low: i32, span in 0..i32::MAX) {
        let (text, high) = (value.to_string(), low.saturating_add(span));
        let selector = Selector::parse(&format!("a BETWEEN {low} AND {high}")).unwrap();
        prop_assert_eq!(selector.matches(|_| Some(&text)), (low..=high).contains(&value));
    }

    #[test]
    fn any_text_can_be_quoted(text in "['a-c数 \n/*-]{0,8}", other in "['a-c]{0,2}") {
        let selector = Selector::parse(&format!("a = '{}'", text.replace('\'', "''"))).unwrap();
        prop_assert!(selector.matches(|_| Some(&text)));
        prop_assert_eq!(selector.matches(|_| Some(&other)), text == other);
    }

    #[test]
    fn no_input_panics(
        text in "(a| |'|\\(|\\)|=|<|>|,|-|\\+|\\.|e|L|0|9|/\\*|\\*/| NOT | AND | IN | IS | NULL | BETWEEN |数|.){0,12}",
        value in ".{0,4}",
    ) {
        match Selector::parse(&text) {
            Ok(selector) => _ = selector.matches(|_| Some(&value)),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
