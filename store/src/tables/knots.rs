//! Knots: rows that each wait for another of them, so that none can be written first. Two users who
//! swap addresses are one, and so are two new rows that refer to each other.

use std::collections::{BTreeMap, HashMap, HashSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::catalog::join;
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

/// Writes all in one statement, at whose end Postgres checks foreign keys. It checks unique indexes
/// row by row, so rows that hold a needed value first step aside to one that nobody wants.
pub(super) async fn untie(db: &Db, members: &[&Member<'_>]) -> Result<(), Error> {
    let needed: HashSet<_> = members.iter().flat_map(|member| member.needs).collect();
    let mut groups = BTreeMap::<_, Vec<&Member<'_>>>::new();
    for &member in members {
        let Member { table, change, .. } = member;
        groups.entry((&table.source, &table.step, *change)).or_default().push(member);
    }
    for group in groups.values() {
        let table = group[0].table;
        for (start, assignment) in &table.obstacles.ways_aside {
            let is_in_the_way = |fact: &String| fact.starts_with(start) && needed.contains(fact);
            let holders: Vec<_> =
                group.iter().filter(|m| m.gives.iter().any(is_in_the_way)).map(|m| m.key).collect();
            if !holders.is_empty() {
                let sql = format!(
                    "update {} t set {assignment} from {}",
                    table.relation.name,
                    table.by_keys()
                );
                db.execute(&sql, &Keys::new(holders).params()).await?;
            }
        }
    }
    let writes = join(groups.values().zip(0..), ", ", |(group, number)| {
        let statement = group[0].table.forced_statement(group[0].change, number * 3 + 1);
        format!("written_{number} as ({statement})")
    });
    let keys: Vec<_> =
        groups.values().map(|group| Keys::new(group.iter().map(|m| m.key))).collect();
    let params: Vec<Param<'_>> = keys.iter().flat_map(Keys::params).collect();
    db.execute(&format!("with {writes} select"), &params).await.map(drop)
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
