"""Write wine.csv and new_wine.csv, as input for the command, from scikit-learn's wine data."""

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

wine = load_wine(as_frame=True)
table = wine.data.assign(cultivar=wine.target_names[wine.target])
train_table, new_table = train_test_split(table, stratify=table["cultivar"], random_state=0)
train_table.to_csv("wine.csv", index=False)
new_table.to_csv("new_wine.csv", index=False)
