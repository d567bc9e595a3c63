//! Knots: rows that each wait for another of them, so that none can be written first. Two users who
//! swap addresses are one, and so are two new rows that refer to each other.

use std::collections::{BTreeMap, HashMap, HashSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::table::{Change, Table};
use super::target::{Keys, RowKey};
use crate::db::{Db, Param};
use crate::error::Error;

/// Finds the smallest groups of rows that give each other all that they need. Each row is what it
/// needs and what it gives, and a group lists their indexes.
pub(super) fn find<'a>(
    rows: impl Iterator<Item = (&'a [String], &'a [String])>,
) -> Vec<Vec<usize>> {
    // Facts are nodes too, or many rows that share one would need an edge for every pair.
    let mut graph = DiGraph::<Option<usize>, ()>::new();
    let mut facts = HashMap::new();
    for (index, (needs, gives)) in rows.enumerate() {
        let row = graph.add_node(Some(index));
        for (fact, is_needed) in
            needs.iter().map(|f| (f, true)).chain(gives.iter().map(|f| (f, false)))
        {
            let fact = *facts.entry(fact).or_insert_with(|| graph.add_node(None));
            let (from, to) = if is_needed { (row, fact) } else { (fact, row) };
            graph.add_edge(from, to, ());
        }
    }
    let knot = |group: Vec<NodeIndex>| {
        let inside: HashSet<_> = group.iter().copied().collect();
        let rows: Vec<_> = group.into_iter().filter(|&node| graph[node].is_some()).collect();
        let is_closed =
            rows.iter().all(|&row| graph.neighbors(row).all(|fact| inside.contains(&fact)));
        is_closed.then(|| rows.into_iter().filter_map(|row| graph[row]).collect())
    };
    kosaraju_scc(&graph).into_iter().filter(|group| group.len() > 1).filter_map(knot).collect()
}

pub(super) struct Member<'a> {
    pub table: &'a Table,
    pub change: Change,
    pub key: &'a RowKey,
    pub needs: &'a [String],
    pub gives: &'a [String],
}

/// How a row gives up a unique value that another row of its knot needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    /// It first takes a value that nobody wants. A check or a foreign key may refuse that.
    StepAside,
    /// It is deleted and inserted again, in the tables where nothing can tell.
    Reinsert,
}

/// Writes all in one statement, at whose end Postgres checks foreign keys. It checks unique indexes
/// row by row, so the rows that hold a needed value have to give it up first.
pub(super) async fn untie(db: &Db, members: &[&Member<'_>], way: Way) -> Result<(), Error> {
    let needed: HashSet<_> = members.iter().flat_map(|member| member.needs).collect();
    let holds = |member: &Member<'_>, start: &String| {
        member.gives.iter().any(|fact| fact.starts_with(start) && needed.contains(fact))
    };
    let reinserts = |table: &Table| way == Way::Reinsert && table.can_reinsert();
    let mut groups = BTreeMap::<_, Vec<&Member<'_>>>::new();
    for &member in members {
        let Member { table, change, .. } = member;
        let is_holder = table.obstacles.ways_aside.iter().any(|(start, _)| holds(member, start));
        let is_reinserted = is_holder && *change == Change::Put && reinserts(table);
        groups
            .entry((*change, is_reinserted, &table.source, &table.step))
            .or_default()
            .push(member);
    }
    for group in groups.values().filter(|group| !reinserts(group[0].table)) {
        let table = group[0].table;
        for (start, assignment) in &table.obstacles.ways_aside {
            let holders: Vec<_> = group.iter().filter(|m| holds(m, start)).map(|m| m.key).collect();
            if let Some(assignment) = assignment.as_ref().filter(|_| !holders.is_empty()) {
                let sql = format!(
                    "update {} t set {assignment} from {}",
                    table.relation.name,
                    table.by_keys()
                );
                db.execute(&sql, &Keys::new(holders).params()).await?;
            }
        }
    }

    // Postgres runs the parts of a statement in any order, so each put reads all deletes first.
    let (mut parts, mut after_deletes) = (Vec::new(), "true".to_owned());
    let numbered = || {
        groups.iter().zip(0..).map(|((&(change, is_reinserted, ..), group), number)| {
            (group[0].table, change, is_reinserted, format!("gone_{number}"), number * 3 + 1)
        })
    };
    for (table, change, is_reinserted, gone, first) in numbered() {
        if change == Change::Delete || is_reinserted {
            parts.push(format!("{gone} as ({} returning t.*)", table.forced_delete(change, first)));
            after_deletes += &format!(" and (select count(*) from {gone}) >= 0");
        }
    }
    for (table, _, is_reinserted, gone, first) in numbered().filter(|part| part.1 == Change::Put) {
        let put = table.forced_put(first, is_reinserted.then_some(&gone), &after_deletes);
        parts.push(format!("put_{first} as ({put})"));
    }
    let keys: Vec<_> =
        groups.values().map(|group| Keys::new(group.iter().map(|m| m.key))).collect();
    let params: Vec<Param<'_>> = keys.iter().flat_map(Keys::params).collect();
    db.execute(&format!("with {} select", parts.join(", ")), &params).await.map(drop)
}

#[cfg(test)]
mod tests {
    /// Each row is the letters that it needs, and those that it gives.
    fn knots(rows: &[(&str, &str)]) -> Vec<Vec<usize>> {
        let facts = |letters: &str| letters.chars().map(String::from).collect::<Vec<_>>();
        let rows: Vec<_> = rows.iter().map(|(needs, gives)| (facts(needs), facts(gives))).collect();
        let mut knots = super::find(rows.iter().map(|(needs, gives)| (&needs[..], &gives[..])));
        knots.iter_mut().for_each(|knot| knot.sort());
        knots.sort();
        knots
    }

    #[test]
    fn separate_circles_are_separate_knots_without_the_rows_behind_them() {
        let rows = [("a", "b"), ("b", "a"), ("a", "z"), ("c", "d"), ("d", "e"), ("e", "c")];
        assert_eq!(knots(&rows), [vec![0, 1], vec![3, 4, 5]]);
    }

    #[test]
    fn neither_a_chain_nor_a_circle_that_needs_something_else_is_a_knot() {
        assert!(knots(&[("a", "b"), ("b", "c"), ("c", "")]).is_empty());
        assert!(knots(&[("ax", "b"), ("b", "a")]).is_empty());
    }
}
