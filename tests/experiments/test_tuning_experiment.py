from experiments import tuning


def test_a_lam_for_each_group_beats_one_for_all_on_fresh_rows():
    results = tuning.compare("linear", seeds=2, points=3)
    assert (results["tune"][:, 0] < results["single λ"][:, 0]).all()
