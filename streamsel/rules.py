"""Spending rules, for `select(rule=…)` and `Investor`. Subclass `SpendingRule` to add your own."""

from streamsel.investing.online import Addis as Addis
from streamsel.investing.online import Lond as Lond
from streamsel.investing.online import Lord as Lord
from streamsel.investing.online import Saffron as Saffron
from streamsel.investing.rules import FosterStine as FosterStine
from streamsel.investing.rules import Geometric as Geometric
from streamsel.investing.rules import Revisiting as Revisiting
from streamsel.investing.rules import Uniform as Uniform
from streamsel.investing.rules import Universal as Universal
from streamsel.investing.rules import WealthUniversal as WealthUniversal
from streamsel.investing.rules import Zhou as Zhou
from streamsel.investing.spending import Account as Account
from streamsel.investing.spending import SpendingRule as SpendingRule
