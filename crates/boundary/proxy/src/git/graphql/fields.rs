//! The fields of GitHub's GraphQL schema that a query may select. Each list is a text of names.

/// The objects that belong to the repository in which they are selected. Any plain value of those may be read.
pub const INSIDE: &str = "nodes edges node pageInfo pullRequest pullRequests issue issues issueOrPullRequest comments \
    commentEdge replyTo reviews latestReviews reviewRequests reviewThreads reactionGroups label labels labelable milestone \
    milestones commits commit mergeCommit potentialMergeCommit files statusCheckRollup contexts checkRunCountsByState \
    statusContextCountsByState checkSuite workflowRun workflow autoMergeRequest subIssuesSummary defaultBranchRef baseRef \
    ref refs target history object entries branchProtectionRule pullRequestTemplates issueTemplates release releases \
    latestRelease licenseInfo primaryLanguage languages";

/// The objects by which a query leaves the repository, for a person, a project or another repository.
pub const EXITS: &str = "owner author authors editor mergedBy enabledBy users assignees assignedActors assignableUsers \
    suggestedActors suggestedReviewerActors requestedReviewer parent forks repository baseRepository headRepository \
    headRepositoryOwner headRef subIssues blockedBy blocking closingIssuesReferences closedByPullRequestsReferences \
    issueType projectItems projectCards";

/// The objects that may be selected beyond an exit. They take no arguments, which could name anything.
pub const OUTSIDE: &str = "nodes edges node pageInfo owner organization user reviewer repository defaultBranchRef project column";
/// The one object beyond an exit that takes an argument: a project's field, such as an issue's status.
pub const PROJECT_FIELD: &str = "fieldValueByName";

/// The plain values that may be read beyond an exit. They name a thing, and hold none of its content.
pub const NAMES: &str = "__typename id databaseId login name nameWithOwner slug number title state url sshUrl \
    description color optionId isPrivate isAuthor viewerPermission hasIssuesEnabled hasWikiEnabled totalCount hasNextPage \
    endCursor";

/// The fields at the top of a query that tell nothing of the account.
pub const PUBLIC: &str = "__typename __type __schema rateLimit";

/// The mutations that add to a repository, each with the field of its input that names where.
pub const ADDITIONS: [(&str, &str); 2] =
    [("createPullRequest", "repositoryId"), ("addComment", "subjectId")];

/// The mutations that are allowed on a pull request which this sandbox has opened, in the same form.
pub const OF_OWN_PULL_REQUEST: [(&str, &str); 6] = [
    ("updatePullRequest", "pullRequestId"),
    ("requestReviews", "pullRequestId"),
    ("requestReviewsByLogin", "pullRequestId"),
    ("markPullRequestReadyForReview", "pullRequestId"),
    ("addLabelsToLabelable", "labelableId"),
    ("replaceActorsForAssignable", "assignableId"),
];

pub fn has(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}
