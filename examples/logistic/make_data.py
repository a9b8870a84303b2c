"""Write scikit-learn's breast cancer data, standardised, as train.csv and test.csv beside this."""

from pathlib import Path

from sklearn.datasets import load_breast_cancer

cancer = load_breast_cancer(as_frame=True)
held_out = cancer.data.index % 4 == 0
train = cancer.data[~held_out]
table = (cancer.data - train.mean()) / train.std()
table["diagnosis"] = cancer.target_names[cancer.target]
table[~held_out].to_csv(Path(__file__).with_name("train.csv"), index=False)
table[held_out].to_csv(Path(__file__).with_name("test.csv"), index=False)
