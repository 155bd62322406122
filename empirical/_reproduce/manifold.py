"""The supplement of "A Manifold View of Adversarial Risk": Figures S1 and S2, and Table S1."""

import pandas as pd

from empirical._reproduce import manifold_images, manifold_synthetic
from empirical._reproduce.study import Study
from heattheory.figures.style import style


def run(study: Study) -> None:
    texts = []

    def record(name: str, title: str, table: pd.DataFrame) -> None:
        study.save_text(f"{name}.csv", table.to_csv(index=False))
        shown = table.drop(columns=table.filter(regex="_(low|high)$").columns)
        body = shown.to_string(index=False, na_rep="-", float_format="{:.4g}".format)
        texts.append(f"{title}\n{body}\n")
        study.save_text("manifold.txt", "\n".join(texts))
        print(texts[-1], flush=True)

    risks, errors = manifold_images.measure(study)
    record("table-s1", "Table S1: risks at reconstructions of test images", risks)
    if len(errors):
        title = "Figure S2: distances from test images to their reconstructions"
        record("figure-s2", title, manifold_images.error_summary(errors))
        with style():
            study.save_figure("manifold-s2", manifold_images.error_figure(errors))

    searches = manifold_synthetic.compare_searches(study)
    record("figure-s1", "Figure S1: accuracy after an in-manifold attack", searches)
    with style():
        study.save_figure("manifold-s1", manifold_synthetic.search_figure(searches))
    record("trainings", "Risks after each training", manifold_synthetic.compare_trainings(study))
