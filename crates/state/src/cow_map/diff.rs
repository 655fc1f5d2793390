//! The difference between two maps: a merge of both in key order, which steps over the subtrees that they share.

use std::cmp::Ordering;

use super::CowMap;
use super::node::Node;

/// A key whose value differs. At least one of the two is there.
#[derive(Debug, PartialEq, Eq)]
pub struct Difference<'a, K, V> {
    pub key: &'a K,
    pub before: Option<&'a V>,
    pub after: Option<&'a V>,
}

impl<K: Ord, V: PartialEq> CowMap<K, V> {
    /// In key order. It is right for any two maps, and quick if one began as a copy of the other.
    pub fn changes_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = Difference<'a, K, V>> {
        differences(Some(earlier), Some(self))
    }

    /// The same for maps that may be missing.
    pub fn changes_between<'a>(
        before: Option<&'a Self>,
        after: Option<&'a Self>,
    ) -> impl Iterator<Item = Difference<'a, K, V>> {
        differences(before, after)
    }
}

impl<K: Ord, L: Ord, V: PartialEq> CowMap<K, CowMap<L, V>> {
    /// The changes of the inner maps, each with its outer key.
    pub fn nested_changes_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (&'a K, Difference<'a, L, V>)> {
        self.changes_since(earlier)
            .flat_map(|Difference { key, before, after }| differences(before, after).map(move |change| (key, change)))
    }
}

/// A map that is `None` counts as empty.
fn differences<'a, K: Ord, V: PartialEq>(
    before: Option<&'a CowMap<K, V>>,
    after: Option<&'a CowMap<K, V>>,
) -> impl Iterator<Item = Difference<'a, K, V>> {
    let (mut old, mut new) = (Cursor::new(before), Cursor::new(after));
    std::iter::from_fn(move || {
        loop {
            let order = match (old.0.last(), new.0.last()) {
                (None, None) => return None,
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (Some(Step::Subtree(one)), Some(Step::Subtree(other))) if std::ptr::eq(*one, *other) => {
                    _ = (old.0.pop(), new.0.pop());
                    continue;
                }
                // With equal first keys the taller is opened first, as it may begin with the other.
                (Some(one), Some(other)) => one.key().cmp(other.key()).then(other.height().cmp(&one.height())),
            };
            let before = order.is_le().then(|| old.advance()).flatten();
            let after = order.is_ge().then(|| new.advance()).flatten();
            if let Some((key, _)) = after.or(before) {
                let (before, after) = (before.map(|(_, value)| value), after.map(|(_, value)| value));
                if before != after {
                    return Some(Difference { key, before, after });
                }
            }
        }
    })
}

/// The rest of a map, with its lowest keys last.
struct Cursor<'a, K, V>(Vec<Step<'a, K, V>>);

enum Step<'a, K, V> {
    Subtree(&'a Node<K, V>),
    Entry(&'a (K, V)),
}

impl<'a, K, V> Cursor<'a, K, V> {
    fn new(map: Option<&'a CowMap<K, V>>) -> Self {
        let root = map.filter(|map| !map.is_empty()).and_then(|map| map.root.as_deref());
        Self(root.map(Step::Subtree).into_iter().collect())
    }

    /// Takes the next entry, or opens the next subtree.
    fn advance(&mut self) -> Option<&'a (K, V)> {
        match self.0.pop()? {
            Step::Entry(entry) => return Some(entry),
            Step::Subtree(Node::Leaf(entries)) => self.0.extend(entries.iter().rev().map(Step::Entry)),
            Step::Subtree(Node::Branch(children)) => {
                self.0.extend(children.iter().rev().map(|(_, child)| Step::Subtree(&**child)));
            }
        }
        None
    }
}

impl<K, V> Step<'_, K, V> {
    fn key(&self) -> &K {
        match self {
            Self::Subtree(node) => node.first().expect("only an empty map has an empty node").0,
            Self::Entry((key, _)) => key,
        }
    }

    fn height(&self) -> usize {
        match self {
            Self::Subtree(node) => node.height(),
            Self::Entry(_) => 0,
        }
    }
}
