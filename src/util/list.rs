//! A doubly linked list of values that live in an arena. Any of them can leave in constant time.
//!
//! Each call takes a function that finds a value's [`Links`], so a value can be in several lists.
//! The links are cells because a list may live in the same arena as its values.

use std::cell::Cell;
use std::iter;

use super::Key;

type Link = Cell<Option<Key>>;

#[derive(Default)]
pub(crate) struct Links {
    previous: Link,
    next: Link,
}

#[derive(Default)]
pub(crate) struct List {
    front: Link,
    back: Link,
}

impl List {
    #[inline]
    pub(crate) fn front(&self) -> Option<Key> {
        self.front.get()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.front().is_none()
    }

    #[inline]
    pub(crate) fn push_back<'a>(&'a self, key: Key, links: impl Fn(Key) -> &'a Links) {
        self.insert(key, self.back.get(), None, links);
    }

    pub(crate) fn push_front<'a>(&'a self, key: Key, links: impl Fn(Key) -> &'a Links) {
        self.insert(key, None, self.front.get(), links);
    }

    #[inline]
    fn insert<'a>(
        &'a self,
        key: Key,
        previous: Option<Key>,
        next: Option<Key>,
        links: impl Fn(Key) -> &'a Links,
    ) {
        let own = links(key);
        own.previous.set(previous);
        own.next.set(next);
        previous.map_or(&self.front, |key| &links(key).next).set(Some(key));
        next.map_or(&self.back, |key| &links(key).previous).set(Some(key));
    }

    #[inline]
    pub(crate) fn remove<'a>(&'a self, key: Key, links: impl Fn(Key) -> &'a Links) {
        let own = links(key);
        let (previous, next) = (own.previous.get(), own.next.get());
        previous.map_or(&self.front, |key| &links(key).next).set(next);
        next.map_or(&self.back, |key| &links(key).previous).set(previous);
    }

    pub(crate) fn iter<'a>(&self, links: impl Fn(Key) -> &'a Links) -> impl Iterator<Item = Key> {
        iter::successors(self.front.get(), move |&key| links(key).next.get())
    }

    pub(crate) fn iter_back<'a>(
        &self,
        links: impl Fn(Key) -> &'a Links,
    ) -> impl Iterator<Item = Key> {
        iter::successors(self.back.get(), move |&key| links(key).previous.get())
    }
}
