//! Finds the circles among modules' uses, and spells them out.

use std::collections::{BTreeSet, VecDeque};

use crate::uses::Uses;

/// The shortest circle through each module that is on one, with an example for each step.
pub fn describe(uses: &Uses) -> Vec<String> {
    let circles: BTreeSet<_> = uses.keys().filter_map(|module| shortest(uses, module)).collect();
    let describe = |mut circle: Vec<&str>| {
        circle.push(circle[0]);
        let examples = circle.windows(2).map(|step| format!("\n    {}", uses[step[0]][step[1]]));
        circle.join(" -> ") + &examples.collect::<String>()
    };
    circles.into_iter().map(describe).collect()
}

/// It begins with its first name in the alphabet, so that it is the same from whichever `start`.
fn shortest<'a>(uses: &'a Uses, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut ways, mut reached) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(mut way) = ways.pop_front() {
        for next in uses.get(way[way.len() - 1]).into_iter().flat_map(|used| used.keys()) {
            if next == start {
                let first = (0..way.len()).min_by_key(|&index| way[index])?;
                way.rotate_left(first);
                return Some(way);
            }
            if reached.insert(next) {
                ways.push_back([&way[..], &[next]].concat());
            }
        }
    }
    None
}
