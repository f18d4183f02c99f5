//! A slab that gives its memory back after a burst.
//!
//! Values live in pages. A new value goes in the lowest place that is vacant, so the pages that a
//! burst added empty out, and are freed, even while light traffic goes on.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};
use std::{array, iter};

const PAGE_LEN: usize = u64::BITS as usize;
/// The first pages are kept when they empty, so that a light load allocates nothing.
const PAGES_NEVER_FREED: usize = 2;

/// Names a value in an [`Arena`] until it is removed. The first value gets `Key::MIN`.
pub(crate) type Key = NonZeroU32;

/// `Key::MIN` is for `Arena::first`, and the pages follow it.
const FIRST_KEY_IN_PAGES: usize = 2;

type Page<T> = Box<[Option<T>; PAGE_LEN]>;

fn key_of(page: usize, index: usize) -> Key {
    u32::try_from(page * PAGE_LEN + index + FIRST_KEY_IN_PAGES)
        .ok()
        .and_then(Key::new)
        .expect("too many values")
}

#[inline]
fn position_of(key: Key) -> (usize, usize) {
    let position = key.get() as usize - FIRST_KEY_IN_PAGES;
    (position / PAGE_LEN, position % PAGE_LEN)
}

pub(crate) struct Arena<T> {
    /// The value of `Key::MIN`. Many arenas never hold more than one, and so need no page.
    first: Option<T>,
    pages: Vec<Option<Page<T>>>,
    /// For each page, a bit for each place that is in use.
    used: Vec<u64>,
    pages_in_use: usize,
    /// The pages that are not full.
    open: BinaryHeap<Reverse<usize>>,
    /// The page that emptied last, so that a load that hovers at the edge of a page does not
    /// allocate and free it in turns.
    spare: Option<Page<T>>,
}

impl<T> Arena<T> {
    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> Key {
        let (key, place) = self.vacancy();
        // Shows the compiler that the assignment has nothing to drop.
        assert!(place.is_none());
        *place = Some(value);
        key
    }

    #[inline]
    fn vacancy(&mut self) -> (Key, &mut Option<T>) {
        if self.first.is_none() {
            return (Key::MIN, &mut self.first);
        }
        let number = self.open.peek().map(|page| page.0).unwrap_or_else(|| self.add_page());
        let used = &mut self.used[number];
        let index = used.trailing_ones() as usize % PAGE_LEN;
        if *used == 0 {
            self.pages_in_use += 1;
        }
        *used |= 1 << index;
        if *used == u64::MAX {
            self.open.pop();
        }
        let page =
            self.pages[number].get_or_insert_with(|| self.spare.take().unwrap_or_else(new_page));
        (key_of(number, index), &mut page[index])
    }

    #[cold]
    fn add_page(&mut self) -> usize {
        self.open.push(Reverse(self.pages.len()));
        self.pages.push(None);
        self.used.push(0);
        self.pages.len() - 1
    }

    /// Drops the value where it is.
    #[inline]
    pub(crate) fn remove(&mut self, key: Key) {
        if key == Key::MIN {
            self.first = None;
            return;
        }
        let (number, index) = position_of(key);
        let (page, used) = (&mut self.pages[number], &mut self.used[number]);
        page.as_mut().expect("the key is in use")[index] = None;
        if *used == u64::MAX {
            self.open.push(Reverse(number));
        }
        *used &= !(1 << index);
        if *used == 0 {
            self.pages_in_use -= 1;
            if number >= PAGES_NEVER_FREED {
                self.spare = page.take();
            }
        }
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<&T> {
        if key == Key::MIN {
            return self.first.as_ref();
        }
        let (page, index) = position_of(key);
        self.pages.get(page)?.as_ref()?[index].as_ref()
    }

    #[inline]
    fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        if key == Key::MIN {
            return self.first.as_mut();
        }
        let (page, index) = position_of(key);
        self.pages.get_mut(page)?.as_mut()?[index].as_mut()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none() && self.pages_in_use == 0
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Key> {
        let in_pages = self.used.iter().enumerate().flat_map(|(number, &used)| {
            let without_lowest = |bits: &u64| Some(bits & bits.wrapping_sub(1));
            let rest = iter::successors(Some(used), without_lowest).take_while(|&bits| bits != 0);
            rest.map(move |bits| key_of(number, bits.trailing_zeros() as usize))
        });
        self.first.iter().map(|_| Key::MIN).chain(in_pages)
    }
}

#[cold]
fn new_page<T>() -> Page<T> {
    Box::new(array::from_fn(|_| None))
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        let (pages, used, open) = Default::default();
        Self { first: None, pages, used, pages_in_use: 0, open, spare: None }
    }
}

impl<T> Index<Key> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: Key) -> &T {
        self.get(key).expect("the key is in use")
    }
}

impl<T> IndexMut<Key> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut T {
        self.get_mut(key).expect("the key is in use")
    }
}
