package history

import "testing"

func mirrored() *Round {
	return &Round{Mirrors: []Mirror{{
		Object: map[string]string{"page": "new"}, Added: map[string]string{"mine": "own"}, Edits: []string{"edit"},
		Found: map[string]string{"page": "new", "mine": "own", "page.conflict": "old edit"},
	}}}
}

func TestEachPlantedFaultOfAMirrorIsCaught(t *testing.T) {
	has := func(path, content string) change { return func(r *Round) { r.Mirrors[0].Found[path] = content } }
	lacks := func(path string) change { return func(r *Round) { delete(r.Mirrors[0].Found, path) } }
	plant(t, mirrored, map[string]planted{
		"nothing":               {},
		"an old page":           {RightOrRefused, `"old" as page`, []change{has("page", "old")}},
		"a deleted page":        {RightOrRefused, `"" as page`, []change{lacks("page")}},
		"a user's file is gone": {NoSilentLoss, "own mine", []change{lacks("mine")}},
		"an edit is gone":       {NoSilentLoss, "lost the edit", []change{lacks("page.conflict")}},
		"a dropped page stays":  {RightOrRefused, "neither", []change{has("dropped", "old")}},
	})
}
