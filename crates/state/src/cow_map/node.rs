//! The tree's nodes. Each write copies the shared nodes on its path.

use std::borrow::Borrow;
use std::sync::Arc;

/// A write to a shared node clones all of its entries, so nodes are small.
const MAX_LEN: usize = 32;

/// A subtree, whose keys are at least this one and below the next child's. A first child may have lower keys too.
pub(super) type Child<K, V> = (K, Arc<Node<K, V>>);

/// All leaves are equally deep. Only the root can be empty, and then it is a leaf.
#[derive(Clone)]
pub(super) enum Node<K, V> {
    Leaf(Vec<(K, V)>),
    Branch(Vec<Child<K, V>>),
}

impl<K, V> Node<K, V> {
    pub(super) fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<(&K, &V)>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::Leaf(entries) => search(entries, key).ok().map(|index| (&entries[index].0, &entries[index].1)),
            Self::Branch(children) => children[child_for(children, key)].1.get(key),
        }
    }

    pub(super) fn first(&self) -> Option<(&K, &V)> {
        match self {
            Self::Leaf(entries) => entries.first().map(|(key, value)| (key, value)),
            Self::Branch(children) => children.first()?.1.first(),
        }
    }

    pub(super) fn first_from(&self, key: &K) -> Option<(&K, &V)>
    where
        K: Ord,
    {
        match self {
            Self::Leaf(entries) => {
                entries.get(entries.partition_point(|(other, _)| other < key)).map(|(key, value)| (key, value))
            }
            Self::Branch(children) => {
                let index = child_for(children, key);
                children[index].1.first_from(key).or_else(|| children.get(index + 1)?.1.first())
            }
        }
    }

    pub(super) fn height(&self) -> usize {
        match self {
            Self::Leaf(_) => 1,
            Self::Branch(children) => 1 + children[0].1.height(),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Leaf(entries) => entries.len(),
            Self::Branch(children) => children.len(),
        }
    }
}

impl<K: Ord + Clone, V: Clone> Node<K, V> {
    pub(super) fn get_mut<'a, Q: Ord + ?Sized>(node: &'a mut Arc<Self>, key: &Q) -> Option<&'a mut V>
    where
        K: Borrow<Q>,
    {
        match Arc::make_mut(node) {
            Self::Leaf(entries) => search(entries, key).ok().map(|index| &mut entries[index].1),
            Self::Branch(children) => {
                let index = child_for(children, key);
                Self::get_mut(&mut children[index].1, key)
            }
        }
    }

    /// Can leave `node` too long, for its parent to split.
    pub(super) fn insert(node: &mut Arc<Self>, key: K, value: V) -> Option<V> {
        match Arc::make_mut(node) {
            Self::Leaf(entries) => match search(entries, &key) {
                Ok(index) => Some(std::mem::replace(&mut entries[index].1, value)),
                Err(index) => {
                    // Most maps are the inner ones of nested maps, and never get a second entry.
                    if entries.is_empty() {
                        entries.reserve_exact(1);
                    }
                    entries.insert(index, (key, value));
                    None
                }
            },
            Self::Branch(children) => {
                let index = child_for(children, &key);
                let replaced = Self::insert(&mut children[index].1, key, value);
                split_if_long(children, index);
                replaced
            }
        }
    }

    /// Can leave `node` short or empty, for its parent to merge.
    pub(super) fn remove<Q: Ord + ?Sized>(node: &mut Arc<Self>, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        match Arc::make_mut(node) {
            Self::Leaf(entries) => search(entries, key).ok().map(|index| entries.remove(index).1),
            Self::Branch(children) => {
                let index = child_for(children, key);
                let removed = Self::remove(&mut children[index].1, key);
                if children[index].1.len() < MAX_LEN / 4 {
                    merge_with_next(children, index.saturating_sub(1));
                }
                removed
            }
        }
    }

    pub(super) fn split_root(root: &mut Arc<Self>) {
        if root.len() > MAX_LEN {
            let right = Arc::make_mut(root).split();
            *root = Arc::new(Self::Branch(vec![(right.0.clone(), root.clone()), right]));
        }
    }

    pub(super) fn lower_root(root: &mut Arc<Self>) {
        if let Self::Branch(children) = &**root
            && let [(_, only)] = &children[..]
        {
            *root = only.clone();
        }
    }

    /// Returns the upper half.
    fn split(&mut self) -> Child<K, V> {
        fn upper_half<K: Clone, T>(items: &mut Vec<(K, T)>) -> (K, Vec<(K, T)>) {
            let upper = items.split_off(items.len() / 2);
            items.shrink_to_fit();
            (upper[0].0.clone(), upper)
        }
        match self {
            Self::Leaf(entries) => {
                let (key, upper) = upper_half(entries);
                (key, Arc::new(Self::Leaf(upper)))
            }
            Self::Branch(children) => {
                let (key, upper) = upper_half(children);
                (key, Arc::new(Self::Branch(upper)))
            }
        }
    }
}

fn split_if_long<K: Ord + Clone, V: Clone>(children: &mut Vec<Child<K, V>>, index: usize) {
    if children[index].1.len() > MAX_LEN {
        let upper = Arc::make_mut(&mut children[index].1).split();
        children.insert(index + 1, upper);
    }
}

fn merge_with_next<K: Ord + Clone, V: Clone>(children: &mut Vec<Child<K, V>>, index: usize) {
    let (key, next) = children.remove(index + 1);
    match (Arc::make_mut(&mut children[index].1), Arc::unwrap_or_clone(next)) {
        (Node::Leaf(entries), Node::Leaf(more)) => entries.extend(more),
        (Node::Branch(grandchildren), Node::Branch(mut more)) => {
            // It stops being a first child, so its key must be a true bound.
            more[0].0 = key;
            grandchildren.extend(more);
        }
        _ => unreachable!("all leaves are equally deep"),
    }
    split_if_long(children, index);
}

fn search<K: Borrow<Q>, V, Q: Ord + ?Sized>(entries: &[(K, V)], key: &Q) -> Result<usize, usize> {
    entries.binary_search_by(|(other, _)| other.borrow().cmp(key))
}

fn child_for<K: Borrow<Q>, V, Q: Ord + ?Sized>(children: &[Child<K, V>], key: &Q) -> usize {
    last_child_where(children, |bound| bound.borrow() <= key)
}

/// The last child whose key `holds` for, or else the first.
pub(super) fn last_child_where<K, V>(children: &[Child<K, V>], holds: impl Fn(&K) -> bool) -> usize {
    children[1..].partition_point(|(bound, _)| holds(bound))
}
